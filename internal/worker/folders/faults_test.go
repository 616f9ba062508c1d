package folders

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/internal/testing/sample"
)

func TestAFailedDownloadLeavesTheFolderAsItWas(t *testing.T) {
	for want, fault := range map[string]func(io.Reader) io.Reader{
		"unavailable": func(r io.Reader) io.Reader {
			return io.MultiReader(io.LimitReader(r, 1000), iotest.ErrReader(artifact.ErrUnavailable))
		},
		"fails its checksum": func(r io.Reader) io.Reader { return io.MultiReader(strings.NewReader("!"), r) },
		"unusable":           func(r io.Reader) io.Reader { return io.LimitReader(r, 1000) },
	} {
		t.Run(want, func(t *testing.T) {
			f := newFleet(t)
			a, b := f.worker(), f.worker()
			a.run(files{"old": "1"})
			b.run(nil)
			all := files{"old": "2", "small": "3", "big": string(sample.Bytes("big", 600<<10))}
			a.run(all)
			b.readFault = func(blob artifact.Blob, r io.Reader) io.Reader {
				if blob.Size == 600<<10 {
					return fault(r)
				}
				return r
			}
			b.run(nil)
			b.warned("^store: folder kernels was not restored: .*" + want)
			b.missed(artifact.MissUnavailable)
			b.has(files{"old": "1"})
			b.readFault = nil
			b.run(nil)
			b.has(all)
		})
	}
}

func TestAStoreThatHangsCostsOneWarning(t *testing.T) {
	f := newFleet(t)
	w := f.worker()
	w.run(files{"warm": "1"})
	w.timing.patience = 50 * time.Millisecond
	w.outage = func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	w.run(files{"cold": "2"})
	w.warned("^store: .*too slow")
	w.has(files{"warm": "1", "cold": "2"})

	w.outage, w.timing.patience = nil, time.Minute
	w.start().Close(t.Context(), false)
	f.serves(files{"warm": "1", "cold": "2"})
}

func TestARefusedPublicationIsTriedAgain(t *testing.T) {
	f := newFleet(t)
	w, full := f.server(), artifact.Refuse(artifact.NoSpace, "the disk is full")
	w.publishFault.Store(&full)
	w.start()
	w.write(files{"k": "1"})
	eventually(t, func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if len(w.warnings) == 0 {
			return errors.New("there is no warning")
		}
		return nil
	})
	time.Sleep(10 * w.timing.retry)
	w.publishFault.Store(nil)
	f.awaitSnapshot()
	w.warned("^store: folder kernels was not published: the disk is full$")
}

func TestAWorkerThatMayOnlyReadStillGetsNewSnapshots(t *testing.T) {
	f := newFleet(t)
	w, forbidden := f.worker(), artifact.Refuse(artifact.Forbidden, "read only")
	w.publishFault.Store(&forbidden)
	w.run(files{"a/k": "the reader's"})
	w.warned("^store: .*read only")
	f.worker().run(files{"a/k": "1", "b/k": "2"})
	w.run(nil)
	w.has(files{"a/k": "1", "b/k": "2"})
}

func TestATransferMayBeLongButNotSlow(t *testing.T) {
	for rate, want := range map[int]error{2 * minRate: nil, minRate / 2: artifact.Unavailable} {
		synctest.Test(t, func(t *testing.T) {
			err := bounded(t.Context(), 10*time.Second, func(ctx context.Context, d *deadline) error {
				for i := 0; i < 60 && sleep(ctx, time.Second); i++ {
					_, _ = d.Write(make([]byte, rate))
				}
				return ctx.Err()
			})
			if !errors.Is(err, want) {
				t.Errorf("%d bytes a second gave %v", rate, err)
			}
		})
	}
}

func TestABadManifestIsRefusedAndThenReplaced(t *testing.T) {
	pack := []byte("evil")
	file := func(path string) string {
		return fmt.Sprintf(`{"path":%q,"kind":"file","mode":420,"size":4,"digest":"%s"}`, path, artifact.Sum(pack))
	}
	link := func(path, target string) string {
		return fmt.Sprintf(`{"path":%q,"kind":"link","target":%q}`, path, target)
	}
	of := func(lines ...string) string {
		return fmt.Sprintf(`{"format":1,"nodes":%d}`, len(lines)+1) + file("good") + strings.Join(lines, "\n")
	}
	f := newFleet(t)
	outside := t.TempDir()
	for _, c := range [][2]string{
		{of(file("../escaped")), "not a path inside"},
		{of(file("%2E%2E%2Fescaped")), "not a path inside"},
		{of(file(filepath.Join(outside, "escaped"))), "not a path inside"},
		{of(file(strings.Repeat("d/", maxDepth) + "x")), "not a path inside"},
		{of(link("l", outside)), "leads outside"},
		{of(link("a/l", "../..")), "leads outside"},
		{of(link("self", "."), link("l", "self/..")), "leads outside"},
		{of(link("l", "."), file("l/x")), "under a link"},
		{of(file("good")), "twice"},
		{of(file(stagingPrefix + "x/y")), "temporary"},
		{of(strings.Replace(file("x"), "420", "8389028", 1)), "invalid mode"},
		{of(strings.Replace(file("x"), `"size":4`, `"size":1099511627776`, 1)), "outside its pack"},
		{`{"format":1,"nodes":1000000000}`, "over 500000 files"},
		{`{"format":2}`, "format 2 is unknown"},
		{`junk`, "invalid character"},
	} {
		w, manifest := f.worker(), []byte(c[0])
		forger := &share{Sharer: w.newSharer(), key: newKey(Folder{Name: "kernels"}, map[string]string{"libc": "glibc 2.36"}, nil)}
		entry := forger.newEntry(&snapshot{packs: []artifact.Blob{artifact.BlobOf(pack)}}, artifact.BlobOf(manifest), nil, 1)
		publication := artifact.Publication{Code: artifact.Code{Hash: entry.Code, Language: language}, Entries: []artifact.Entry{entry}}
		_, err := f.store.Publish(t.Context(), publication, func(blob artifact.Blob) (io.ReadCloser, error) {
			return io.NopCloser(bytes.NewReader(map[bool][]byte{true: manifest, false: pack}[blob == entry.Program])), nil
		})
		must(t, err)
		w.run(nil)
		w.warned("^store: .*the snapshot is unusable: .*" + c[1])
		for dir, want := range map[string]int{w.dir: 0, outside: 0, filepath.Dir(w.dir): 1} {
			if entries, _ := os.ReadDir(dir); len(entries) != want {
				t.Errorf("%s left %v in %s", c[0], entries, dir)
			}
		}
	}
	w := f.worker()
	w.run(files{"k": "1"})
	w.warned("unusable")
	f.serves(files{"k": "1"})
}

func TestAManifestKeepsAnyName(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		name := string(rapid.SliceOfN(rapid.Byte(), 1, 12).Draw(t, "name"))
		s := snapshot{tree: tree{name: {Kind: kindDir, Mode: 0o755, Mtime: rapid.Int64().Draw(t, "time")}}}
		got, err := parseManifest(s.manifest(), nil)
		if (err == nil) != (s.tree.check() == nil) || err == nil && got.tree[name] != s.tree[name] {
			t.Fatalf("%q came back as %v, %v", name, got, err)
		}
	})
}
