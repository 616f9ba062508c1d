package cache

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t testing.TB, c *Cache, data []byte) artifact.Blob {
	t.Helper()
	blob := artifact.BlobOf(data)
	f, err := c.Put(t.Context(), blob, bytes.NewReader(data))
	if err != nil {
		t.Error(err)
		return blob
	}
	defer f.Close()
	if got, _ := io.ReadAll(f); !bytes.Equal(got, data) {
		t.Error("Put returned a file with other bytes")
	}
	return blob
}

// has reports whether the cache serves the blob, and checks what it serves.
func has(t testing.TB, c *Cache, blob artifact.Blob) bool {
	t.Helper()
	f, err := c.Open(blob)
	if errors.Is(err, fs.ErrNotExist) {
		return false
	}
	defer f.Close()
	if got, _ := io.ReadAll(f); artifact.BlobOf(got) != blob {
		t.Error("the cache served wrong bytes")
	}
	return true
}

func large(fill byte) []byte { return bytes.Repeat([]byte{fill}, 2*smallBlob) }

func overwrite(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteAt([]byte{0xff}, 1)
	return err
}

func TestDamageIsNoticedHoweverSoonItComes(t *testing.T) {
	for name, damage := range map[string]func(string) error{
		"overwritten": overwrite,
		"truncated":   func(path string) error { return os.Truncate(path, 1) },
		"replaced": func(path string) error {
			info, _ := os.Stat(path)
			return errors.Join(os.WriteFile(path+"x", make([]byte, info.Size()), 0o600), backdate(path+"x"), os.Rename(path+"x", path))
		},
	} {
		for _, data := range [][]byte{[]byte("small"), large(1)} {
			c := New(t.TempDir(), 0)
			blob := put(t, c, data)
			check(t, damage(c.path(blob)))
			if has(t, c, blob) {
				t.Errorf("%s, %d bytes: still served", name, len(data))
			}
			if put(t, c, data); !has(t, c, blob) {
				t.Errorf("%s, %d bytes: not recovered", name, len(data))
			}
		}
	}
}

// A file under another blob's name is served only if it is not hashed.
func TestStampSparesTheHashUntilTheNextBoot(t *testing.T) {
	c := New(t.TempDir(), 0)
	c.boot = "first"
	genuine, forged := put(t, c, large(1)), artifact.BlobOf(large(2))
	check(t, os.Symlink(c.path(genuine), c.path(forged)))
	check(t, os.Symlink(c.path(genuine)+stampSuffix, c.path(forged)+stampSuffix))
	hashed := func() bool {
		f, err := c.Open(forged)
		f.Close()
		return err != nil
	}
	if hashed() {
		t.Error("a stamped blob was hashed")
	}
	if c.boot = "second"; !hashed() {
		t.Error("a blob that was never synced was trusted after a boot")
	}
	has(t, c, genuine)
	if c.boot = "third"; hashed() {
		t.Error("a blob that was hashed and synced was hashed again")
	}
}

func TestWrongBytesNeverEnter(t *testing.T) {
	c, blob := New(t.TempDir(), 0), artifact.BlobOf([]byte("right"))
	for _, data := range []string{"wrong", "righ", "right and more"} {
		if _, err := c.Put(t.Context(), blob, strings.NewReader(data)); err == nil {
			t.Errorf("%q was accepted", data)
		}
	}
	for _, blob.Size = range []int64{math.MaxInt64, -2} {
		if _, err := c.Put(t.Context(), blob, strings.NewReader("right")); err == nil {
			t.Errorf("a size of %d was accepted", blob.Size)
		}
	}
	if left, _ := os.ReadDir(c.Dir("blobs")); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestTrimDropsTheLeastRecentlyUsedAndNothingForeign(t *testing.T) {
	dir := t.TempDir()
	c := New(dir, 5*smallBlob)
	foreign, orphan := filepath.Join(dir, "thesis.txt"), filepath.Join(c.Dir("blobs"), tempPrefix+"x")
	var blobs []artifact.Blob
	for i := range 3 {
		blobs = append(blobs, put(t, c, large(byte(i))))
		used := time.Now().Add(time.Duration(i-5) * time.Hour)
		check(t, os.Chtimes(c.path(blobs[i])+stampSuffix, used, used))
	}
	for _, path := range []string{foreign, orphan} {
		check(t, errors.Join(os.WriteFile(path, large(9), 0o600), backdate(path)))
	}
	has(t, c, blobs[0])
	c.Trim()
	_, errForeign := os.Stat(foreign)
	_, errOrphan := os.Stat(orphan)
	got := fmt.Sprint(has(t, c, blobs[0]), has(t, c, blobs[1]), has(t, c, blobs[2]), errForeign == nil, errOrphan == nil)
	if want := "true false true true false"; got != want {
		t.Errorf("kept %s, want %s", got, want)
	}
}

func TestSharingTrimmingAndDeletingAreSafe(t *testing.T) {
	dir := t.TempDir()
	var wg sync.WaitGroup
	for worker := range 4 {
		wg.Go(func() {
			c := New(dir, 3*smallBlob)
			for i := range 50 {
				has(t, c, put(t, c, large(byte(i%3))))
				if c.Trim(); worker == 0 {
					os.RemoveAll(c.root)
				}
			}
		})
	}
	wg.Wait()
}

func TestCacheThatCannotBeWrittenStillServesItsCaller(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(file, nil, 0o600))
	put(t, New(file, 0), large(1))
}

func TestDamagedNoteIsNoNote(t *testing.T) {
	c := New(t.TempDir(), 0)
	check(t, c.SetNote("key", []byte("value")))
	if got := string(c.Note("key")); got != "value" {
		t.Errorf("got %q", got)
	}
	check(t, os.Truncate(c.notePath("key"), 34))
	if got := c.Note("key"); got != nil {
		t.Errorf("got %q", got)
	}
}

// A model is a main file and its weights, behind links as in a Hugging Face cache.
type model struct {
	t     *testing.T
	cache *Cache
	dir   string
	reads int
}

func newModel(t *testing.T) *model {
	m := &model{t: t, cache: New(t.TempDir(), 0), dir: t.TempDir()}
	for _, name := range []string{"main", "one", "two"} {
		check(t, os.WriteFile(m.path(name), []byte(name), 0o600))
	}
	check(t, os.Symlink("one", m.path("weights")))
	return m
}

func (m *model) path(name string) string { return filepath.Join(m.dir, name) }

func (m *model) contents() artifact.Digest {
	main, _ := os.ReadFile(m.path("main"))
	weights, _ := os.ReadFile(m.path("weights"))
	return artifact.Sum(append(main, weights...))
}

// hash calls during after the files are read and before CodeHash goes on.
func (m *model) hash(during func() error) artifact.Digest {
	hash, err := m.cache.CodeHash(m.path("main"), "salt", func() (artifact.Code, error) {
		m.reads++
		return artifact.Code{Hash: m.contents(), Source: []artifact.File{{Path: "model"}, {Path: "weights"}}}, during()
	})
	check(m.t, err)
	return hash
}

func nothing() error { return nil }

// settle waits until the model's hash is remembered.
func (m *model) settle() {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		before := m.reads
		if m.hash(nothing); m.reads == before {
			return
		}
	}
	m.t.Fatal("the hash is never remembered")
}

func TestCodeHashFollowsEveryChange(t *testing.T) {
	for name, change := range map[string]func(*model) error{
		"main file": func(m *model) error { return overwrite(m.path("main")) },
		"weights, with the mtime put back": func(m *model) error {
			info, _ := os.Stat(m.path("one"))
			return errors.Join(overwrite(m.path("one")), os.Chtimes(m.path("one"), info.ModTime(), info.ModTime()))
		},
		"link": func(m *model) error {
			return errors.Join(os.Remove(m.path("weights")), os.Symlink("two", m.path("weights")))
		},
	} {
		for _, when := range []string{"at once", "when remembered", "during the read"} {
			t.Run(name+"/"+when, func(t *testing.T) {
				t.Parallel()
				m := newModel(t)
				if when != "at once" {
					m.settle()
				}
				if when == "during the read" {
					m.cache = New(t.TempDir(), 0)
					m.hash(func() error { return change(m) })
				} else {
					m.hash(nothing)
					check(t, change(m))
				}
				if m.hash(nothing) != m.contents() {
					t.Error("got the hash of the old files")
				}
			})
		}
	}
}
