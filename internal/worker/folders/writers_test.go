package folders

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service/embedded"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/internal/testing/property"
)

func (f *fleet) awaitSnapshot() {
	f.t.Helper()
	eventually(f.t, func() error {
		if len(f.snapshots()) == 0 {
			return errors.New("nothing is published")
		}
		return nil
	})
}

func needProc(t *testing.T) {
	if !disk.Exists("/proc/self/fd") {
		t.Skip("needs /proc")
	}
}

func TestWritersThatDivergeAreNeverMixed(t *testing.T) {
	f := newFleet(t)
	a, b := f.server(), f.worker()
	jobA, jobB := a.start(), b.start()
	a.write(files{"x/k": "a"})
	f.awaitSnapshot()
	b.finish(jobB, files{"x/k": "b", "y/k": "b"})
	f.serves(files{"x/k": "b", "y/k": "b"})
	a.finish(jobA, files{"z/k": "a"}) // belongs with a's x/k
	f.serves(files{"x/k": "a", "z/k": "a"})
	b.run(nil)
	b.has(files{"x/k": "a", "z/k": "a"})
}

func TestWritersOfOtherDirectoriesAreCombined(t *testing.T) {
	f := newFleet(t)
	want := files{"common/k": "same"}
	var group sync.WaitGroup
	var jobs []func()
	for rank := range 4 {
		w, name := f.worker(), fmt.Sprintf("rank%d/k", rank)
		want[name] = name
		job := w.start()
		w.write(files{"common/k": "same", name: name})
		jobs = append(jobs, func() { job.Close(t.Context(), true) })
	}
	for _, end := range jobs {
		group.Go(end)
	}
	group.Wait()
	f.serves(want)
}

func TestEachCombinedDirectoryIsOneWriters(t *testing.T) {
	names := rapid.SampledFrom([]string{"1", "2", "a", "a/1", "a/2", "b/1", "b/2", "b/c/1"})
	edit := func(t *rapid.T, from tree) tree {
		to := maps.Clone(from)
		for name, size := range rapid.MapOfN(names, rapid.Int64Range(0, 2), 0, 3).Draw(t, "edits") {
			if to[name] = (node{Kind: kindFile, Size: size}); size == 0 {
				delete(to, name)
			}
		}
		if to.check() != nil {
			return from
		}
		return to
	}
	property.Check(t, func(t *rapid.T) {
		base := edit(t, tree{})
		ours, head := edit(t, base), edit(t, base)
		if got, ok := combine(base, ours, base); !ok || !maps.Equal(got, ours) {
			t.Fatalf("with no other writer, %v became %v", ours, got)
		}
		got, ok := combine(base, ours, head)
		if !ok {
			return
		}
		for dir, nodes := range byDirectory(got) {
			if !maps.Equal(nodes, byDirectory(ours)[dir]) && !maps.Equal(nodes, byDirectory(head)[dir]) {
				t.Fatalf("%s is a mix: %v", dir, nodes)
			}
		}
		if !got.includes(ours) || got.check() != nil {
			t.Fatalf("%v became %v", ours, got)
		}
	})
}

func TestAFileThatIsOpenHoldsBackTheSnapshot(t *testing.T) {
	needProc(t)
	for _, mapped := range []bool{false, true} {
		t.Run(fmt.Sprint("mapped=", mapped), func(t *testing.T) {
			f := newFleet(t)
			w := f.server()
			w.start()
			file, err := os.Create(w.path("k.so"))
			must(t, err)
			_, err = file.WriteString("half")
			must(t, err)
			closeFile := file.Close
			if mapped {
				data, err := unix.Mmap(int(file.Fd()), 0, 4, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
				must(t, errors.Join(err, file.Close()))
				closeFile = func() error { return unix.Munmap(data) }
			}
			w.write(files{"k.json": "about it"})
			time.Sleep(6 * w.timing.settle)
			f.serves(files{})
			must(t, closeFile())
			f.awaitSnapshot()
			f.serves(files{"k.so": "half", "k.json": "about it"})
		})
	}
}

func TestAFileThatNeverSettlesIsLeftOut(t *testing.T) {
	needProc(t)
	f := newFleet(t)
	w := f.server()
	w.timing.restless = 200 * time.Millisecond
	w.start()
	file, err := os.Create(w.path("requests"))
	must(t, err)
	defer file.Close()
	w.write(files{"k": "1"})
	f.awaitSnapshot()
	f.serves(files{"k": "1"})
}

func TestAFileThatChangesDuringTheUploadIsNotPublished(t *testing.T) {
	f := newFleet(t)
	w := f.worker()
	w.onUpload = sync.OnceFunc(func() { w.write(files{"k": "rewritten"}) })
	w.run(files{"k": "first", "l": "2"})
	f.serves(files{})
}

func TestAFailedJobPublishesOnlyWhatHadSettled(t *testing.T) {
	f := newFleet(t)
	f.worker().run(files{"whole": "1"})
	w, retried := f.worker(), f.worker()
	for _, w := range []*worker{w, retried} {
		job := w.start()
		w.write(files{"k": "ha"})
		job.Close(t.Context(), false)
		w.run(nil)
	}
	f.serves(files{"whole": "1"})
	retried.run(files{"k": "half no more"})
	w.run(nil)
	w.has(files{"whole": "1", "k": "half no more"})
}

func TestJobsOnOneMachineShareAFolder(t *testing.T) {
	f := newFleet(t)
	f.worker().run(files{"old/k": "0"})
	w := f.server()
	jobs := make([]*Sharer, 3)
	var group sync.WaitGroup
	for i := range jobs {
		group.Go(func() { jobs[i] = w.start() })
	}
	group.Wait()
	w.has(files{"old/k": "0"})
	w.finish(jobs[0], files{"a/k": "1"})
	f.serves(files{"old/k": "0", "a/k": "1"})
	w.finish(jobs[1], files{"b/k": "2"})
	jobs[2].Close(t.Context(), false)
	f.serves(files{"old/k": "0", "a/k": "1", "b/k": "2"})
}

func TestWhatJobsWithDifferentKeysWriteAtOnceIsNeitherPublishedNorKept(t *testing.T) {
	f := newFleet(t)
	f.worker().run(files{"old/k": "0"})
	w := f.worker()
	first := w.start()
	w.config.ScopeKey = "pr"
	guest := w.start()
	w.warned("^folder: .* is not shared: a job with another name, host, tools, scopes or trusted keys")
	dir, err := filepath.EvalSymlinks(w.dir)
	must(t, err)
	if !first.Separates(dir+"/old") || first.Separates(dir+"2") || guest.Separates(dir) {
		t.Error("only the first job has the folder prepared for it")
	}
	w.config.ScopeKey, w.timing.settle = "", 50*time.Millisecond
	later := w.start() // whose restore must not forget the guest
	w.write(files{"guest/k": "1"})
	first.Close(t.Context(), false)
	w.finish(later, files{"own/k": "2"})
	w.warned("^folder: .* was not published: a job with another name")
	w.finish(guest, files{"guest/last": "3"})
	f.serves(files{"old/k": "0"})

	w.run(files{"next/k": "4"})
	w.has(files{"old/k": "0", "next/k": "4"})
	w.movedOut(files{"guest/k": "1", "own/k": "2", "guest/last": "3"})
	f.serves(files{"old/k": "0", "next/k": "4"})
}

// leased returns a worker that waits for a builder.
func (f *fleet) leased() *worker {
	w := f.server()
	w.config.Wait = time.Hour
	return w
}

func TestColdWorkersBuildOnce(t *testing.T) {
	f := newFleet(t)
	want := files{"first": "1", "second": "2"}
	var builds atomic.Int32
	var group sync.WaitGroup
	work := func(w *worker) {
		job := w.start()
		if !maps.Equal(w.read(), want) {
			builds.Add(1)
			w.write(files{"first": "1"})
			f.awaitSnapshot()
			time.Sleep(200 * time.Millisecond) // the latecomer finds half of the folder in the store
			w.write(want)
		}
		job.Close(t.Context(), true)
	}
	for range 7 {
		w := f.leased()
		group.Go(func() { work(w) })
	}
	f.awaitSnapshot()
	work(f.leased())
	group.Wait()
	if builds.Load() != 1 {
		t.Errorf("%d workers built the folder", builds.Load())
	}
}

func TestABuilderThatFailsIsReplacedByOne(t *testing.T) {
	f := newFleet(t)
	job := f.leased().start()
	var builds atomic.Int32
	var group sync.WaitGroup
	for range 3 {
		w := f.leased()
		group.Go(func() {
			job := w.start()
			if len(w.read()) == 0 {
				builds.Add(1)
				w.write(files{"k": "1"})
			}
			job.Close(t.Context(), true)
		})
	}
	time.Sleep(100 * time.Millisecond)
	job.Close(t.Context(), false)
	if group.Wait(); builds.Load() != 1 {
		t.Errorf("%d workers built the folder", builds.Load())
	}
}

func startJob(t *testing.T, s *Sharer, script string) {
	command := exec.CommandContext(t.Context(), "sh", "-c", script)
	must(t, command.Start())
	t.Cleanup(func() { _ = command.Wait() })
	s.JobStarted(command.Process.Pid)
}

func TestAnIdleServerLetsTheOthersGo(t *testing.T) {
	needProc(t)
	for _, written := range []files{{}, {"k": "1"}} {
		t.Run(fmt.Sprint(written), func(t *testing.T) {
			f := newFleet(t)
			builder, waiter := f.leased(), f.leased()
			builder.timing.idle = 200 * time.Millisecond
			job := builder.start()
			builder.write(written)
			startJob(t, job, "exec sleep 600")
			waiter.start()
			waiter.has(written)
		})
	}
}

func TestABuilderThatIsSlowToBeginStillBuildsAlone(t *testing.T) {
	needProc(t)
	f := newFleet(t)
	builder, waiter := f.leased(), f.leased()
	builder.expected, builder.timing.idle, builder.timing.busy = true, 20*time.Millisecond, 20*time.Millisecond
	startJob(t, builder.start(), "exec sleep 600")
	time.AfterFunc(300*time.Millisecond, func() { builder.write(files{"k": "1"}) })
	waiter.start()
	waiter.has(files{"k": "1"})
}

func TestAJobThatIsToldToStopPublishesNothingMore(t *testing.T) {
	f := newFleet(t)
	w := f.server()
	job := w.start()
	w.write(files{"whole": "1"})
	eventually(t, func() error {
		if len(f.snapshots()) == 0 {
			return errors.New("nothing is published")
		}
		return nil
	})
	job.JobStopping()
	w.write(files{"half": "2"})
	time.Sleep(4 * w.timing.settle)
	w.finish(job, nil)
	f.serves(files{"whole": "1"})
}

func TestAFolderThatAServerLeavesEmptyHoldsNobodyAgain(t *testing.T) {
	needProc(t)
	f := newFleet(t)
	builder, second, third := f.leased(), f.leased(), f.leased()
	builder.timing.idle = 200 * time.Millisecond
	startJob(t, builder.start(), "exec sleep 600")
	job := second.start()
	third.start() // if the second were a builder, this would wait for it
	if tally := third.tally; tally.Hits != 0 || len(tally.Misses) != 0 {
		t.Errorf("an empty folder was counted: %+v", tally)
	}
	second.finish(job, files{"k": "1"})
	f.serves(files{"k": "1"})
}

func TestAShortJobThatWritesNothingLeavesTheFolderToABuilder(t *testing.T) {
	f := newFleet(t)
	f.leased().run(nil)
	if snapshots := f.snapshots(); len(snapshots) != 0 {
		t.Errorf("it published %v", snapshots)
	}
}

func TestActivityCountsAJobsChildren(t *testing.T) {
	needProc(t)
	s := newFleet(t).worker().newSharer()
	startJob(t, s, `sh -c 'i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done'; exec sleep 600`)
	eventually(t, func() error {
		if cpu, compiling, known := activity(s.job.Load().pid); cpu < 20*time.Millisecond || compiling || !known {
			return fmt.Errorf("the activity is %v, %t, %t", cpu, compiling, known)
		}
		return nil
	})
}

func TestTheWaitIsBounded(t *testing.T) {
	f := newFleet(t)
	f.leased().start()
	w := f.leased()
	w.config.Wait = 50 * time.Millisecond
	w.start()
	w.missed(artifact.MissAbsent)
}

func TestRanksDoNotWaitForEachOther(t *testing.T) {
	t.Setenv("WORLD_SIZE", "2")
	store, err := embedded.Open(t.TempDir())
	must(t, err)
	f := &fleet{t, store}
	for range 2 {
		w := f.leased()
		w.start()
		w.missed(artifact.MissAbsent)
	}
}
