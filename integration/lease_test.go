package integration_test

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

// gatedCC compiles once the file "open" exists beside it, and fails if that file
// has text. It gives up when its caller is gone.
const gatedCC = `#!/bin/sh
gate=$(dirname "$0")/open
[ "$1" = --version ] || until [ -e "$gate" ]; do kill -0 $PPID || exit 1; sleep 0.05; done
[ "$1" != --version ] && [ -s "$gate" ] && { cat "$gate" >&2; exit 1; }
exec %s "$@"
`

// A stampede is 8 cold workers that have missed together on three nodes.
type stampede struct {
	t       *testing.T
	cluster *testcluster.Cluster
	dir     string
	holder  *testworker.Process
	waiters []*testworker.Process
}

func newStampede(t *testing.T) *stampede {
	t.Parallel()
	s := &stampede{t: t, cluster: testcluster.Start(t, 3), dir: t.TempDir()}
	cc, model := filepath.Join(s.dir, "cc"), multiplier(t, 2)
	s.write("cc", fmt.Sprintf(gatedCC, cmp.Or(os.Getenv("CC"), "cc")))
	servers := strings.Split(s.cluster.Servers(), ",")
	var all []*testworker.Process
	for i := range 8 {
		nearestFirst := strings.Join(slices.Concat(servers[i%3:], servers[:i%3]), ",")
		all = append(all, testworker.New(t, nearestFirst, "CC="+cc).StartRun(waves(2, 3), model))
	}
	testcluster.Eventually(t, func() error {
		s.holder, s.waiters = nil, nil
		for _, p := range all {
			if strings.Contains(p.Log(), "waiting for the compile by") {
				s.waiters = append(s.waiters, p)
			} else if strings.Contains(p.Log(), "compiling for") {
				s.holder = p
			}
		}
		if s.holder == nil || len(s.waiters) != 7 {
			return fmt.Errorf("%d workers wait", len(s.waiters))
		}
		return nil
	})
	return s
}

// write makes a file appear whole. A shell writes it, since a descriptor that this
// process held could leak into a fork and make the script "busy".
func (s *stampede) write(name, text string) {
	script := `printf %s "$1" > "$0.new" && chmod +x "$0.new" && mv "$0.new" "$0"`
	if output, err := exec.Command("sh", "-c", script, filepath.Join(s.dir, name), text).CombinedOutput(); err != nil {
		s.t.Fatalf("%v: %s", err, output)
	}
}

func (s *stampede) compileOnce(workers ...*testworker.Process) {
	s.write("open", "")
	compiles := 0
	for _, p := range workers {
		compiles += p.Report().Compiles
		if got, want := artifact.Values[float32](p.Outputs()[0])[5], 2*artifact.Values[float32](wave(2, 3))[5]; got != want {
			s.t.Errorf("got %v, want %v", got, want)
		}
		if p.Report().Source == "interpreted" {
			s.t.Errorf("interpreted: %s", p.Log())
		}
	}
	if compiles != 1 {
		s.t.Errorf("%d compiles", compiles)
	}
}

func TestEightColdWorkersCompileOnce(t *testing.T) {
	s := newStampede(t)
	s.compileOnce(append(s.waiters, s.holder)...)
}

func TestLeaseSurvivesAnElection(t *testing.T) {
	s := newStampede(t)
	s.cluster.Leader().Kill()
	s.cluster.Leader()
	time.Sleep(2 * artifact.LeaseTerm) // long enough for a lease that was not renewed to pass on
	s.compileOnce(append(s.waiters, s.holder)...)
}

func TestAnotherWorkerTakesOverWhenTheHolderDies(t *testing.T) {
	s := newStampede(t)
	_ = s.holder.Process.Kill()
	s.compileOnce(s.waiters...)
}

func TestAnInterruptedHolderHandsOver(t *testing.T) {
	s := newStampede(t)
	_ = s.holder.Process.Signal(syscall.SIGINT)
	s.holder.Expect(1, "interrupted")
	s.compileOnce(s.waiters...)
}

func TestFailedCompileReachesTheWaitersWithItsCause(t *testing.T) {
	s := newStampede(t)
	s.write("open", "out of cheese")
	s.holder.Expect(1, "out of cheese")
	for _, p := range s.waiters {
		if p.Expect(1, "out of cheese"); strings.Contains(p.Log(), "compiling for") {
			t.Errorf("a waiter compiled too:\n%s", p.Log())
		}
	}
}

// A stopped holder stands for one that a loaded machine does not let run.
func TestOnAnEmbeddedStoreOnlyADeadHolderLosesItsLease(t *testing.T) {
	t.Parallel()
	s := &stampede{t: t, dir: t.TempDir()}
	s.write("cc", fmt.Sprintf(gatedCC, cmp.Or(os.Getenv("CC"), "cc")))
	w, model := testworker.New(t, "", "CC="+filepath.Join(s.dir, "cc")), multiplier(t, 2)
	says := func(p *testworker.Process, text string) {
		testcluster.Eventually(t, func() error {
			if !strings.Contains(p.Log(), text) {
				return fmt.Errorf("no %q in %q", text, p.Log())
			}
			return nil
		})
	}
	s.holder = w.StartRun(waves(2, 3), model)
	says(s.holder, "compiling for")
	_ = s.holder.Process.Signal(syscall.SIGSTOP)
	for range 15 {
		s.waiters = append(s.waiters, w.StartRun(waves(2, 3), model))
	}
	says(s.waiters[0], "waiting for the compile by")
	time.Sleep(2*artifact.LeaseTerm + time.Second) // past the term and its grace
	for _, p := range s.waiters {
		if says(p, "waiting for the compile by"); strings.Contains(p.Log(), "compiling for") {
			t.Errorf("a waiter took the lease:\n%s", p.Log())
		}
	}
	_ = s.holder.Process.Kill()
	s.compileOnce(s.waiters...)
}
