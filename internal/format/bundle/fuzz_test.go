package bundle_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/format/bundle"
	"github.com/artifactd/artifactd/internal/format/bundle/bundletest"
	"github.com/artifactd/artifactd/internal/service"
)

// linkedExample builds the example with a shared library, so that reading it runs no linker.
func linkedExample(f *testing.F) (dir string, manifest []byte) {
	dir = bundletest.Build(f, "../../../examples/c-bundle")
	bundletest.CC(f, dir, "-shared", "-o", "kernels.so", "kernels.o", "-lm")
	manifest, err := os.ReadFile(filepath.Join(dir, "bundle.json"))
	if err != nil {
		f.Fatal(err)
	}
	return dir, bytes.ReplaceAll(manifest, []byte("kernels.o"), []byte("kernels.so"))
}

func FuzzManifest(f *testing.F) {
	dir, sound := linkedExample(f)
	f.Add(sound)
	f.Add(bytes.ReplaceAll(sound, []byte("columns >= 1"), []byte("(columns+1)*rows%8 != -rows/2")))
	f.Fuzz(func(t *testing.T, manifest []byte) {
		if err := os.WriteFile(filepath.Join(dir, "bundle.json"), manifest, 0o600); err != nil {
			t.Fatal(err)
		}
		var p artifact.Publication
		b, err := bundle.Open(dir)
		if err == nil {
			defer b.Close()
			p, err = b.Publication(t.Context())
		}
		if err == nil {
			err = service.CheckPublication(&p)
		}
		if err != nil && bytes.Equal(manifest, sound) {
			t.Fatal(err)
		}
	})
}

func FuzzLibrary(f *testing.F) {
	dir, _ := linkedExample(f)
	sound, err := os.ReadFile(filepath.Join(dir, "kernels.so"))
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sound)
	f.Fuzz(func(t *testing.T, library []byte) {
		if names, err := exec.Functions(library, artifact.Host()); len(names) == 0 && bytes.Equal(library, sound) {
			t.Fatalf("no functions: %v", err)
		}
	})
}
