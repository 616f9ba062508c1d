//go:build linux

package isolate_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	osexec "os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/format/bundle/bundletest"
	"github.com/artifactd/artifactd/internal/worker/isolate"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type fixture struct {
	*isolate.Supervisor
	t     *testing.T
	entry *artifact.Entry
	open  func(artifact.Blob) (*os.File, error)
}

func newFixture(t *testing.T, config isolate.Config) fixture {
	p, open, err := bundletest.Read(t, bundletest.Build(t, "testdata/moody"))
	must(t, err)
	f := fixture{isolate.New(config), t, &p.Entries[0], open}
	t.Cleanup(f.Close)
	return f
}

func (f fixture) load() *isolate.Executable {
	e, err := f.Load(f.entry, f.open)
	must(f.t, err)
	f.t.Cleanup(func() { must(f.t, e.Close()) })
	return e
}

func try(ctx context.Context, e *isolate.Executable, order string, seed uint64) (int, error) {
	input := artifact.NewTensor(artifact.Uint8, []int64{int64(len(order) + 1)}, []byte(order+"\x00"))
	result, err := e.Run(ctx, nil, []artifact.Tensor{input}, exec.RunOptions{Seed: seed})
	if err != nil {
		return 0, err
	}
	return int(artifact.Values[int64](result.Outputs[0])[0]), nil
}

func ask(t *testing.T, e *isolate.Executable, order string) int {
	t.Helper()
	n, err := try(t.Context(), e, order, 0)
	must(t, err)
	return n
}

func alive(pid int) bool { return syscall.Kill(pid, 0) == nil }

func TestABadKernelFailsOnlyItsOwnCall(t *testing.T) {
	e := newFixture(t, isolate.Config{Confine: true, Deadline: 3 * time.Second, Memory: 200 << 20}).load()
	var calls sync.WaitGroup
	for order, want := range map[string]string{
		"fault":   "segmentation fault (SIGSEGV)",
		"abort":   `aborted (SIGABRT), after printing "assertion failed"`,
		"exit":    "exited with status 7",
		"hang":    "did not return within the deadline of 3s",
		"hog 300": "over the memory limit",
	} {
		calls.Go(func() {
			if _, err := try(t.Context(), e, order, 0); !errors.Is(err, isolate.ErrKilled) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", order, err, want)
			}
			if seed, err := try(t.Context(), e, "seed", 9); seed != 9 {
				t.Errorf("after %s: got %d, %v", order, seed, err)
			}
		})
	}
	calls.Wait()
}

func TestAChildStaysWarmThroughAFaultAndIsReplacedIfItDiesIdle(t *testing.T) {
	e := newFixture(t, isolate.Config{}).load()
	pid := ask(t, e, "pid")
	if _, err := try(t.Context(), e, "refuse", 0); !errors.Is(err, exec.ErrFault) || !strings.Contains(err.Error(), "it refuses") {
		t.Errorf("got %v", err)
	}
	if pid == os.Getpid() || ask(t, e, "pid") != pid {
		t.Fatal("the calls did not share one child")
	}
	must(t, syscall.Kill(pid, syscall.SIGKILL))
	for { // until only a zombie, with no threads and so no pipes, is left
		if text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)); strings.Contains(string(text), "(zombie)") && strings.Contains(string(text), "Threads:\t1\n") {
			break
		}
		time.Sleep(time.Millisecond)
	}
	next := ask(t, e, "pid")
	if must(t, e.Close()); alive(pid) || alive(next) {
		t.Error("a child outlived Close")
	}
}

func TestAContextOrCloseEndsACall(t *testing.T) {
	f := newFixture(t, isolate.Config{})
	e := f.load()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := try(ctx, e, "hang", 0); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	time.AfterFunc(50*time.Millisecond, f.Close)
	if _, err := try(t.Context(), e, "hang", 0); !errors.Is(err, exec.ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestTheOldestIdleChildGoesWhenMemoryIsShort(t *testing.T) {
	f := newFixture(t, isolate.Config{Memory: 256 << 20})
	first, second := f.load(), f.load()
	older, newer := ask(t, first, "hold 140"), ask(t, second, "hold 140")
	if alive(older) || !alive(newer) {
		t.Errorf("the older child is alive: %v; the newer: %v", alive(older), alive(newer))
	}
	ask(t, first, "pid")
}

func TestADamagedLibraryIsNamedToTheCaller(t *testing.T) {
	f := newFixture(t, isolate.Config{})
	_, err := f.Load(f.entry, func(artifact.Blob) (*os.File, error) { return f.open(f.entry.Program) })
	if damaged, ok := errors.AsType[*exec.DamagedError](err); !ok || damaged.Blob != f.entry.Libraries[0] {
		t.Errorf("got %v", err)
	}
}

func TestAConfinedChildHasNoTokenAndNoWayToTheStore(t *testing.T) {
	t.Setenv("ARTIFACTD_TOKEN", "secret")
	store := filepath.Join(t.TempDir(), "store.db")
	must(t, os.WriteFile(store, nil, 0o600))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	free, confined := newFixture(t, isolate.Config{}).load(), newFixture(t, isolate.Config{Confine: true}).load()
	for what, order := range map[string]string{
		"":        "getenv ARTIFACTD_TOKEN",
		"files":   "open " + store,
		"tcp":     fmt.Sprint("dial ", listener.Addr().(*net.TCPAddr).Port),
		"signals": "probe parent",
	} {
		if what != "" && !slices.Contains(isolate.Confinement(), what) {
			t.Logf("this system cannot deny %s", what)
		} else if without, with := ask(t, free, order), ask(t, confined, order); without != 1 || with != 0 {
			t.Errorf("%s gives %d without confinement and %d with it", order, without, with)
		}
	}
}

// A child starts with the soft limit on open files that its parent was given.
func TestAnEntryMayHaveMoreBlobsThanTheSoftLimitOnFiles(t *testing.T) {
	if os.Getenv("UNDER_A_SOFT_LIMIT") == "" {
		const script = `ulimit -Sn 100 && UNDER_A_SOFT_LIMIT=1 exec "$0" -test.v -test.run "^$1$"`
		if out, err := osexec.Command("sh", "-c", script, os.Args[0], t.Name()).CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	f, dir := newFixture(t, isolate.Config{Confine: true}), t.TempDir()
	for i := range 200 {
		data := fmt.Append(nil, i)
		f.entry.Constants = append(f.entry.Constants, artifact.BlobOf(data))
		must(t, os.WriteFile(filepath.Join(dir, artifact.Sum(data).String()), data, 0o600))
	}
	openCode := f.open
	f.open = func(blob artifact.Blob) (*os.File, error) {
		if slices.Contains(f.entry.Constants, blob) {
			return os.Open(filepath.Join(dir, blob.Digest.String()))
		}
		return openCode(blob)
	}
	ask(t, f.load(), "pid")
}

func TestChildrenLeakNoDescriptorOrMapping(t *testing.T) {
	f := newFixture(t, isolate.Config{})
	cycle := func() int {
		e := f.load()
		_, _ = try(t.Context(), e, "fault", 0)
		ask(t, e, "pid")
		must(t, e.Close())
		files, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		maps, err := os.ReadFile("/proc/self/maps")
		must(t, err)
		return len(files) + strings.Count(string(maps), "artifactd-tensors")
	}
	before := cycle()
	for range 10 {
		if now := cycle(); now > before {
			t.Fatalf("descriptors and mappings went from %d to %d", before, now)
		}
	}
}

func TestAChildReadsInputsInABufferAndThenUnmapsIt(t *testing.T) {
	e := newFixture(t, isolate.Config{Confine: true, Memory: 64 << 20}).load()
	run := func(order string) (int, error) {
		buffer, err := isolate.NewBuffer(1 << 30)
		must(t, err)
		defer func() { must(t, buffer.Close()) }()
		_, err = buffer.Allocate(100) // so that the input is not at the start
		must(t, err)
		data, err := buffer.Allocate(int64(len(order) + 1))
		must(t, err)
		copy(data, order)
		inputs := []artifact.Tensor{artifact.NewTensor(artifact.Uint8, []int64{int64(len(data))}, data)}
		result, err := e.Run(isolate.WithBuffer(t.Context(), buffer), nil, inputs, exec.RunOptions{})
		if err != nil {
			return 0, err
		}
		return int(artifact.Values[int64](result.Outputs[0])[0]), nil
	}
	if _, err := run("fault"); !errors.Is(err, isolate.ErrKilled) {
		t.Errorf("a fault gave %v", err)
	}
	if _, err := run("pid" + strings.Repeat(" ", 64<<20)); !errors.Is(err, exec.ErrMemoryLimit) {
		t.Errorf("an input past the limit gave %v", err)
	}
	pid, err := run("pid")
	must(t, err)
	if again, err := run("pid"); again != pid || ask(t, e, "pid") != pid {
		t.Fatalf("the calls did not share child %d: %d, %v", pid, again, err)
	}
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	must(t, err)
	if n := strings.Count(string(maps), "artifactd-tensors"); n != 1 {
		t.Errorf("the child has %d mappings of tensors, and should have only its own", n)
	}
}
