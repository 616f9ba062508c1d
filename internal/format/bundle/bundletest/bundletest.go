// Package bundletest builds bundles for tests.
package bundletest

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/bundle"
)

// CC runs the C compiler in dir.
func CC(t testing.TB, dir string, args ...string) {
	t.Helper()
	cc := strings.Fields(cmp.Or(os.Getenv("CC"), "cc"))
	cmd := exec.Command(cc[0], slices.Concat(cc[1:], []string{"-O2", "-fPIC"}, args)...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
}

// Build copies a folder and compiles its kernels.c to kernels.o.
func Build(t testing.TB, source string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), filepath.Base(source))
	if err := os.CopyFS(dir, os.DirFS(source)); err != nil {
		t.Fatal(err)
	}
	CC(t, dir, "-c", "kernels.c")
	return dir
}

// An Opener gives a blob as a file.
type Opener = func(artifact.Blob) (*os.File, error)

// Read is [Unpack] into a temporary folder.
func Read(t testing.TB, path string) (artifact.Publication, Opener, error) {
	return Unpack(t.Context(), path, t.TempDir())
}

// Unpack returns a bundle's publication, and copies its blobs to dir.
func Unpack(ctx context.Context, path, dir string) (artifact.Publication, Opener, error) {
	b, err := bundle.Open(path)
	if err != nil {
		return artifact.Publication{}, nil, err
	}
	defer b.Close()
	p, err := b.Publication(ctx)
	if err != nil {
		return p, nil, err
	}
	var blobs []artifact.Blob
	for _, source := range p.Code.Source {
		blobs = append(blobs, source.Blob)
	}
	for _, entry := range p.Entries {
		blobs = append(blobs, entry.Blobs()...)
	}
	name := func(blob artifact.Blob) string { return filepath.Join(dir, blob.Digest.String()) }
	for _, blob := range blobs {
		if err := save(b, blob, name(blob)); err != nil {
			return p, nil, err
		}
	}
	return p, func(blob artifact.Blob) (*os.File, error) { return os.Open(name(blob)) }, nil
}

func save(b *bundle.Bundle, blob artifact.Blob, name string) error {
	r, err := b.OpenBlob(blob)
	if err != nil {
		return err
	}
	defer r.Close()
	f, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, r)
	return errors.Join(err, f.Close())
}
