//go:build linux

package bundle_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/format/bundle"
	"github.com/artifactd/artifactd/internal/format/bundle/bundletest"
	"github.com/artifactd/artifactd/internal/testing/capped"
)

// loads wants the chain bundle, as it stands in dir, to load and run under a cap.
func loads(t *testing.T, dir string, bytes uint64) {
	t.Helper()
	capped.Run(t, bytes, func() { checkChain(t, dir) })
}

func refused(t *testing.T, dir string, bytes uint64, want string) {
	t.Helper()
	capped.Run(t, bytes, func() {
		if _, _, err := bundletest.Read(t, dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.300v, want %q", err, want)
		}
	})
}

// editor returns a function that writes dir's present manifest with one change.
func editor(t *testing.T, dir string) func(old, replacement string) {
	manifest := string(read(t, dir, "bundle.json"))
	return func(old, replacement string) {
		write(t, dir, "bundle.json", []byte(strings.Replace(manifest, old, replacement, 1)))
	}
}

func TestTheLimitsOnAManifest(t *testing.T) {
	const size, values = 16 << 20, 1 << 20
	dir := chain(t)
	edit, manifest := editor(t, dir), read(t, dir, "bundle.json")
	t.Run("just under", func(t *testing.T) {
		capped.NeedLarge(t)
		depends := `"depends": [""` + strings.Repeat(`,""`, values-2-bytes.Count(manifest, []byte(","))) + "],"
		edit("{", "{"+depends+strings.Repeat(" ", size-len(manifest)-len(depends)))
		loads(t, dir, 32*size)
	})
	edit(`"tasks": [`, `"tasks": [`+strings.Repeat("{},", 5*values))
	refused(t, dir, 2*size, "values, and the limit is 1048576")
	must(t, os.Truncate(filepath.Join(dir, "bundle.json"), 1<<36))
	refused(t, dir, capped.MiB, `"bundle.json" has 68719476736 bytes, and the limit is 16777216`)
}

func TestTheLimitOnAnExpression(t *testing.T) {
	dir := chain(t)
	edit := editor(t, dir)
	nested := func(depth int) string {
		return `"tiles": "` + strings.Repeat("(", depth) + "n " + strings.Repeat(")", depth) + `"`
	}
	edit(`"tiles": "n"`, nested(255))
	loads(t, dir, 4*capped.MiB)
	edit(`"tiles": "n"`, nested(1<<20))
	refused(t, dir, 64*capped.MiB, "longer than 512 bytes")
}

func TestTheLimitOnALibrary(t *testing.T) {
	dir := chain(t)
	library := filepath.Join(dir, "kernels.so")
	must(t, os.Truncate(library, 1<<36))
	refused(t, dir, capped.MiB, `"kernels.so" has 68719476736 bytes, and the limit is 1073741824`)
	t.Run("just under", func(t *testing.T) {
		capped.NeedLarge(t)
		must(t, os.Truncate(library, exec.MaxLibraryBytes))
		loads(t, dir, 2*exec.MaxLibraryBytes+16*capped.MiB) // one copy to check it, and one to load it
	})
}

// writeTasks writes a bundle whose tasks each add x to the tensor that reads names.
// The last writes y, and each of the others a buffer.
func writeTasks(t *testing.T, dir string, tasks int, reads func(task int) string) {
	var buffers, list []string
	for i := range tasks - 1 {
		buffers = append(buffers, fmt.Sprintf(`{"name": "b%d", "dtype": "float32", "shape": ["n"]}`, i))
		list = append(list, fmt.Sprintf(`{"entry": "add", "reads": ["x", %q], "writes": ["b%d"], "tiles": "n"}`, reads(i), i))
	}
	write(t, dir, "bundle.json", fmt.Appendf(nil, `{"format": 1,
		"inputs": [{"name": "x", "dtype": "float32", "shape": ["n"]}], "outputs": [{"name": "y", "dtype": "float32", "shape": ["n"]}],
		"variants": [{"libraries": ["kernels.so"], "buffers": [%s],
			"tasks": [%s, {"entry": "add", "reads": ["x", %q], "writes": ["y"], "tiles": "n"}]}]}`,
		strings.Join(buffers, ","), strings.Join(list, ","), reads(tasks-1)))
}

// The same cap on each task holds for a small program and, with -large, for the largest.
func TestTheLimitOnTasks(t *testing.T) {
	dir, counts := chain(t), []int{1 << 10}
	if *capped.Large {
		counts = []int{exec.MaxTasks / 2, exec.MaxTasks} // past the first, tasks run in turn
	}
	for name, source := range map[string]func(task int) int{
		"a chain": func(task int) int { return task - 1 },
		"a fan":   func(task int) int { return min(task-1, 0) },
		"a tree":  func(task int) int { return (task+1)/2 - 1 },
	} {
		for _, tasks := range counts {
			t.Run(fmt.Sprint(name, " of ", tasks), func(t *testing.T) {
				want := float32(2)
				for task := source(tasks - 1); task >= 0; task = source(task) {
					want++
				}
				writeTasks(t, dir, tasks, func(task int) string { return strings.Replace(fmt.Sprint("b", source(task)), "b-1", "x", 1) })
				capped.Run(t, uint64(tasks)*32<<10, func() {
					p, open, err := bundletest.Read(t, dir)
					must(t, err)
					if got := artifact.Values[float32](runEntry(t, &p.Entries[0], open, floats(1)).Outputs[0])[0]; got != want {
						t.Errorf("got %v, want %v", got, want)
					}
				})
			})
		}
	}
	writeTasks(t, dir, exec.MaxTasks+1, func(int) string { return "x" })
	refused(t, dir, 256*capped.MiB, "variant 1: it has 32769 tasks, and the limit is 32768")
}

func TestASmallManifestCannotMakeHugePrograms(t *testing.T) {
	capped.NeedLarge(t)
	dir := chain(t)
	// Each use of z spells out its size, and each variant the other input's long name.
	writeVariants := func(variants, uses int) {
		var list []string
		for i := range variants {
			list = append(list, fmt.Sprintf(`{"guards": ["n != %d"], "libraries": ["kernels.so"], "tasks": [{"entry": "add", "writes": ["y"], "reads": [%s]}]}`,
				i, strings.Repeat(`,"z"`, uses)[1:]))
		}
		write(t, dir, "bundle.json", fmt.Appendf(nil, `{"format": 1, "variants": [%s], "outputs": [{"name": "y", "dtype": "bool", "shape": []}],
			"inputs": [{"name": "z", "dtype": "bool", "shape": ["n"%s]}, {"name": %q, "dtype": "bool", "shape": []}]}`,
			strings.Join(list, ","), strings.Repeat(`,"n"`, 60), strings.Repeat("a", 1<<20)))
	}
	writeVariants(1, 1_000_000)
	refused(t, dir, 2048*capped.MiB, "the program grows past 67108864 bytes")
	writeVariants(16_000, 1)
	refused(t, dir, 2048*capped.MiB, "programs and guards come to more than 268435456 bytes")
}

func TestAnExportThatCouldNotBeLoadedIsRefused(t *testing.T) {
	state := &artifact.State{Entries: []artifact.Record{{Entry: artifact.Entry{Kind: artifact.JIT, Annotation: strings.Repeat("a", 16<<20)}}}}
	if _, err := bundle.Export(io.Discard, "", state, nil); err == nil || !strings.Contains(err.Error(), "the limit is 16777216") {
		t.Errorf("got %v", err)
	}
}
