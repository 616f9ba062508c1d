package folders

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service/embedded"
	"github.com/artifactd/artifactd/internal/testing/sample"
)

var byName = artifact.Edge{Kind: artifact.OnName, To: "folder/kernels"}

func TestASnapshotKeepsNamesModesTimesAndLinks(t *testing.T) {
	f := newFleet(t)
	want := files{"a b/new\nline": "1", "not\xffUTF-8/%41": "2", "empty": "", "lib/k.so": "same", "lib/copy.so": "same"}
	a, b := f.worker(), f.worker()
	job := a.start()
	a.write(want)
	then := time.Unix(1_700_000_000, 123_456_789)
	must(t, os.Chmod(a.path("lib/k.so"), 0o751|fs.ModeSetuid))
	must(t, os.Chtimes(a.path("lib/k.so"), then, then))
	must(t, os.Mkdir(a.path("hollow"), 0o710))
	must(t, syscall.Mkfifo(a.path("pipe"), 0o600))
	links := files{"lib/near": "k.so", "lib/up": "../empty", "absolute": a.path("lib/k.so"), "out": "../secret", "far": t.TempDir(), "self": ".", "via": "self/.."}
	for name, target := range links {
		must(t, os.Symlink(target, a.path(name)))
	}
	a.finish(job, files{"x.lock": "", "run.pid": "7", "k.so.tmp": "half", "tmp.pid_7_ab/k.so": "half", "jit.log": "text"})
	a.missed(artifact.MissAbsent)

	b.run(nil)
	b.has(want)
	if info, err := os.Stat(b.path("lib/k.so")); err != nil || info.Mode() != 0o751 || !info.ModTime().Equal(then) {
		t.Errorf("the file came back as %v, %v", info, err)
	}
	if info, err := os.Stat(b.path("hollow")); err != nil || info.Mode() != fs.ModeDir|0o710 {
		t.Errorf("the empty directory came back as %v, %v", info, err)
	}
	for name := range links {
		got, _ := os.Readlink(b.path(name))
		if want := (files{"lib/near": "k.so", "lib/up": "../empty", "absolute": "lib/k.so", "self": "."})[name]; got != want {
			t.Errorf("the link %s leads to %q, not %q", name, got, want)
		}
	}
	if stored := f.snapshots(); len(stored) != 1 || stored[0].Origin.Job != "serve.py" || stored[0].Origin.Traits["libc"] != "glibc 2.36" {
		t.Errorf("the store has %+v", stored)
	}
}

func TestOnlyChangedFilesTravel(t *testing.T) {
	f := newFleet(t)
	const size = 100 << 10
	all := files{}
	for i := range 30 {
		all[fmt.Sprint("k", i)] = string(sample.Bytes(fmt.Sprint(i), size))
	}
	a, b, image := f.worker(), f.worker(), f.worker()
	a.run(all)
	b.run(nil)
	if b.up.Load() != 0 || len(f.snapshots()) != 1 {
		t.Error("a job that added nothing has published")
	}
	image.run(nil)
	image.config.StateDir = t.TempDir() // as when only the folder is on a volume

	all["k3"] = string(sample.Bytes("new", size))
	b.run(files{"k3": all["k3"]})
	if sent := b.up.Load(); sent < size || sent > 2*size {
		t.Errorf("%d bytes were sent for a change of %d", sent, size)
	}
	a.down.Store(0)
	a.run(nil)
	a.has(all)
	image.down.Store(0)
	image.run(nil)
	image.has(all)
	if a.down.Load() > 2*size || image.down.Load() > 2*size {
		t.Errorf("%d and %d bytes were received for a change of %d", a.down.Load(), image.down.Load(), size)
	}
}

func TestSnapshotsAndPacksDoNotPileUp(t *testing.T) {
	f := newFleet(t)
	w, all := f.worker(), files{"big": string(sample.Bytes("big", 300<<10)), "small": "s"}
	w.run(all)
	all["big"] = "shrunk"
	w.run(files{"big": "shrunk"})
	if packs := f.snapshots()[0].Constants; len(packs) != 1 || packs[0].Size != 7 {
		t.Errorf("a pack that is mostly unused was kept: %v", packs)
	}
	for i := range maxSmallPacks + 3 {
		name := fmt.Sprint("k", i)
		all[name] = name
		w.run(files{name: name})
	}
	if stored := f.snapshots(); len(stored) != 1 || len(stored[0].Constants) > 4 {
		t.Errorf("there are %d snapshots, the newest of %d packs", len(stored), len(stored[0].Constants))
	}
	f.serves(all)
}

func TestTheUsersFilesAreNeitherLostNorUploaded(t *testing.T) {
	f := newFleet(t)
	a, b, outside := f.worker(), f.worker(), t.TempDir()
	a.write(files{"private": "a's"})
	a.run(files{"private": "appended", "taken": "built", "edited": "built", "linked/k": "built", "target": "built", "dir": "built", "k": "built"})

	own := files{"taken": "b's", "notes": "b's", "dir/notes": "b's"}
	b.write(own)
	must(t, os.Symlink(outside, b.path("linked")))
	must(t, os.Symlink(filepath.Join(outside, "target"), b.path("target")))
	b.run(files{"added": "by b"})
	b.has(files{"taken": "b's", "notes": "b's", "dir/notes": "b's", "edited": "built", "k": "built", "added": "by b"})
	b.warned("restored in part: .* of your own in the place of 5 ")
	if entries, _ := os.ReadDir(outside); len(entries) > 0 {
		t.Errorf("%v was written outside the folder", entries)
	}
	f.serves(files{"taken": "built", "edited": "built", "linked/k": "built", "target": "built", "dir": "built", "k": "built", "added": "by b"})

	own["edited"] = "by hand"
	b.write(files{"edited": "by hand"})
	f.invalidate(byName)
	b.run(nil)
	b.has(own)
	f.serves(files{})
}

func TestAPathMayChangeItsKind(t *testing.T) {
	f := newFleet(t)
	a, b := f.worker(), f.worker()
	a.run(files{"x": "file", "y/k": "under a directory", "gone": "soon"})
	b.run(nil)
	job := a.start()
	for _, name := range []string{"x", "y", "gone"} {
		must(t, os.RemoveAll(a.path(name)))
	}
	want := files{"x/k": "under a directory", "y": "file"}
	a.finish(job, want)
	b.run(nil)
	b.has(want)
}

func TestMissingFilesAreRestoredAgain(t *testing.T) {
	f := newFleet(t)
	w, want := f.worker(), files{"a/k": "1", "b/k": "2"}
	w.run(want)
	for _, name := range []string{"a/k", "."} {
		must(t, os.RemoveAll(w.path(name)))
		w.run(nil)
		w.has(want)
	}
}

func TestTheFolderMayBeALink(t *testing.T) {
	f := newFleet(t)
	f.worker().run(files{"k": "1"})
	w := f.worker()
	must(t, os.Symlink("not/there/yet", w.dir))
	w.run(files{"l": "2"})
	f.serves(files{"k": "1", "l": "2"})
}

func TestUnusableFoldersAreRefused(t *testing.T) {
	w := newFleet(t).worker()
	w.write(files{"file": ""})
	s := w.start()
	must(t, s.Share(t.Context(), Folder{Name: "kernels", Dir: w.dir + "/."}))
	for want, folder := range map[string]Folder{
		"plain text":         {Name: "a\nb", Dir: t.TempDir()},
		"not a directory":    {Name: "n", Dir: w.path("file")},
		"the path is empty":  {Name: "n"},
		"artifactctl itself": {Name: "n", Dir: filepath.Dir(w.config.StateDir)},
		"is both":            {Name: "kernels", Dir: t.TempDir()},
	} {
		if err := s.Share(t.Context(), folder); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, not %q", folder, err, want)
		}
	}
}

func TestAnotherKindOfWorkerMisses(t *testing.T) {
	f := newFleet(t)
	with := func(torch, cc string) *worker {
		w := f.worker()
		if w.tools = map[string]string{"torch": torch}; cc != "" {
			w.tools["cc"] = cc
		}
		return w
	}
	with("2.9", "12").run(files{"k": "by 12"})

	bare := with("2.9", "")
	bare.run(files{"tuned": "1"})
	bare.has(files{"k": "by 12", "tuned": "1"})
	for _, c := range []struct {
		w      *worker
		cause  artifact.MissCause
		reason string
	}{
		{with("2.10", "12"), artifact.MissTarget, "published with torch 2.9, you have 2.10"},
		{with("2.9", "13"), artifact.MissBackend, "published with cc 12, you have 13"},
	} {
		c.w.run(files{"own": "1"})
		c.w.has(files{"own": "1"})
		c.w.missed(c.cause)
		if reason := f.snapshots()[0].Origin.Reason; reason != c.reason {
			t.Errorf("the reason is %q, not %q", reason, c.reason)
		}
	}

	upgraded := with("2.9", "12")
	upgraded.run(files{"built/here": "1"})
	upgraded.has(files{"k": "by 12", "tuned": "1", "built/here": "1"})
	upgraded.tools["cc"] = "13"
	upgraded.run(nil)
	upgraded.has(files{"own": "1"})
	upgraded.movedOut(files{"built/here": "1"})
}

func TestInvalidatedFilesAreNeitherUsedNorPublished(t *testing.T) {
	expire := func(f *fleet) {
		_, err := f.store.Expire(f.t.Context(), 0)
		must(f.t, err)
	}
	for name, drop := range map[string]func(*fleet){
		"by name":       func(f *fleet) { f.invalidate(byName) },
		"by dependency": func(f *fleet) { f.invalidate(artifact.Edge{Kind: artifact.OnName, To: "cudnn"}) },
		"by entry": func(f *fleet) {
			f.invalidate(artifact.Edge{Kind: artifact.OnEntry, To: f.snapshots()[0].ID().String()})
		},
		"long ago": func(f *fleet) { f.invalidate(byName); expire(f) },
		"with its job": func(f *fleet) {
			_, _, err := f.store.ResetEntries(f.t.Context(), artifact.OriginFilter{Job: "serve.py"}, false)
			must(f.t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			builder, stopped, running := f.worker(), f.worker(), f.worker()
			for _, w := range []*worker{builder, stopped, running} {
				w.config.Depends = []string{"cudnn"}
			}
			builder.run(files{"a/bad": "1"})
			drop(f)
			builder.run(nil)
			builder.has(files{})

			builder.run(files{"a/bad": "1"})
			stopped.run(nil)
			builder.run(files{"b/bad": "2"})
			job := running.start()
			drop(f)
			running.finish(job, files{"c/more": "3"})
			for _, w := range []*worker{builder, stopped} {
				w.run(nil)
				w.has(files{})
			}
			if stored := f.snapshots(); len(stored) > 0 {
				t.Fatalf("%s was published", stored[0].Annotation)
			}
			builder.run(files{"a/good": "4"})
			running.run(nil)
			running.has(files{"a/good": "4"})
			running.movedOut(files{"c/more": "3"})
		})
	}
}

func TestWhatWasBuiltInAnOutageDoesNotOutliveAnInvalidation(t *testing.T) {
	f := newFleet(t)
	buildInOutage := func() {
		w := f.worker()
		w.config.Depends = []string{"ops"}
		w.outage = func(context.Context) error { return artifact.ErrUnavailable }
		w.run(files{"k": "1"})
		w.warned("store: ")
		w.outage = nil
		w.run(nil)
	}
	f.invalidate(artifact.Edge{Kind: artifact.OnName, To: "other"})
	buildInOutage()
	if len(f.snapshots()) != 1 {
		t.Fatal("it was not published after the outage")
	}
	f.invalidate(artifact.Edge{Kind: artifact.OnName, To: "ops"})
	_, err := f.store.Expire(t.Context(), 0)
	must(t, err)
	buildInOutage()
	if len(f.snapshots()) != 0 {
		t.Error("it was published over an invalidation")
	}
}

func TestAFolderThatHasLostItsLedgerDropsAnInvalidatedSnapshot(t *testing.T) {
	f := newFleet(t)
	f.worker().run(files{"a.so": "old", "gone": "old"})
	w := f.worker()
	w.write(files{"notes": "mine"})
	w.run(nil)
	f.invalidate(byName)
	f.worker().run(files{"a.so": "new", "b.so": "new"})
	w.config.StateDir = t.TempDir()
	w.run(nil)
	w.has(files{"a.so": "new", "b.so": "new", "notes": "mine"})
}

func TestFilesThatWereWrittenHereAreMovedAndNotDeleted(t *testing.T) {
	f := newFleet(t)
	f.worker().run(files{"restored": "1"})
	w := f.worker()
	for _, written := range []files{{"x": "file", "y/notes": "1"}, {"x/notes": "2", "y": "file"}} {
		w.run(written)
		f.invalidate(byName)
		w.run(nil)
		w.has(files{})
		w.movedOut(written)
	}
	f.serves(files{})
}

func TestAStoreThatLacksTheSnapshotGetsItFromItsBuilder(t *testing.T) {
	f := newFleet(t)
	w := f.worker()
	w.run(files{"k": "1"})
	other, err := embedded.Open(t.TempDir())
	must(t, err)
	f.store, w.Store = other, other
	w.run(nil)
	w.has(files{"k": "1"})
	f.serves(files{"k": "1"})
}

func TestTimeSavedIsTheBuildersLessTheRestores(t *testing.T) {
	f := newFleet(t)
	a, b := f.worker(), f.worker()
	began := time.Now()
	job := a.start()
	time.Sleep(300 * time.Millisecond)
	a.write(files{"k": "1"})
	built := time.Since(began).Seconds()
	time.Sleep(300 * time.Millisecond) // serving
	a.finish(job, nil)
	stored := f.snapshots()[0].CompileSeconds
	if stored < 0.25 || stored > built {
		t.Errorf("a build of %.2f s is stored as %.2f s", built, stored)
	}
	b.run(nil)
	if saved := b.tally.SecondsSaved; b.tally.Hits != 1 || saved >= stored || len(b.tally.Served) != 1 || b.tally.Served[0].SecondsSaved != saved {
		t.Errorf("the restore was counted as %+v", b.tally)
	}
	if b.run(nil); b.tally.SecondsSaved != 0 {
		t.Errorf("files that were there already saved %g s", b.tally.SecondsSaved)
	}
}
