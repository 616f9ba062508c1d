// Package embedded_test cuts the power under processes that use an embedded store.
package embedded_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service/embedded"
	"github.com/artifactd/artifactd/internal/testing/crashfs"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// With this variable set, the test binary is a user of the store in that folder. The store maps
// its database, and a process that maps a file of its own FUSE server can deadlock.
const storeVariable = "ARTIFACT_TEST_EMBEDDED_STORE"

func TestMain(m *testing.M) {
	dir := os.Getenv(storeVariable)
	if dir == "" {
		os.Exit(m.Run())
	}
	for _, command := range os.Args[1:] {
		if err := execute(context.Background(), dir, command); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v", command, err)
			os.Exit(1)
		}
		fmt.Println(command)
	}
}

// execute runs a command, such as "publish a", which changes or checks the model of that name.
func execute(ctx context.Context, dir, command string) error {
	s, err := embedded.Open(dir)
	if err != nil {
		return err
	}
	verb, name, _ := strings.Cut(command, " ")
	m := sample.New(name)
	switch verb {
	case "publish":
		_, err = s.Publish(ctx, m.Publication, m.Open)
	case "reset":
		_, _, err = s.Reset(ctx, m.Code.Hash, true)
	case "compact":
		_, err = s.Collect(ctx, true)
	case "verify":
		var reports []artifact.Verification
		if reports, err = s.Verify(ctx); err == nil && len(reports[0].Problems) > 0 {
			err = fmt.Errorf("%q", reports[0].Problems)
		}
	case "want-whole":
		if err = wantEntries(ctx, s, m, len(m.Entries)); err == nil {
			err = m.Check(func(blob artifact.Blob) (io.ReadCloser, error) { return s.OpenBlob(ctx, blob) })
		}
	case "want-reset":
		err = wantEntries(ctx, s, m, 0)
	default:
		err = errors.New("unknown command")
	}
	return err
}

func wantEntries(ctx context.Context, s *embedded.Store, m *sample.Model, want int) error {
	state, err := s.State(ctx, m.Code.Hash)
	if err == nil && len(state.Entries) != want {
		err = fmt.Errorf("got %d entries, want %d", len(state.Entries), want)
	}
	return err
}

// run runs commands in a new process, and returns how many succeeded. If crashAt is
// above zero, the process is killed before its sync of that number, when the most is at stake.
func run(t *testing.T, d *crashfs.Disk, crashAt int64, commands ...string) (succeeded int, crash *crashfs.Op, err error) {
	t.Helper()
	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	var syncs atomic.Int64
	var crashed atomic.Pointer[crashfs.Op]
	d.Before(func(op crashfs.Op) bool {
		if op.Kind == "sync" && syncs.Add(1) == crashAt {
			crashed.Store(&op)
			kill()
		}
		return crashed.Load() == nil // so the process changes nothing while the signal is on its way
	})
	process := exec.CommandContext(ctx, os.Args[0], commands...)
	process.Env = append(os.Environ(), storeVariable+"="+filepath.Join(d.Dir, "home", "store"), "GORACE=atexit_sleep_ms=0")
	process.SysProcAttr = testcluster.DieWithParent()
	output, err := process.Output()
	if exit, exited := errors.AsType[*exec.ExitError](err); exited {
		err = fmt.Errorf("%w: %s", err, exit.Stderr)
	}
	return strings.Count(string(output), "\n"), crashed.Load(), err
}

var work = []string{"publish a", "compact", "publish b", "reset a"}

// promises lists, for each number of commands of work that have succeeded, what must hold from then on.
var promises = [][]string{{}, {"want-whole a"}, {"want-whole a"}, {"want-whole b"}, {"want-whole b", "want-reset a"}}

// cutAndCheck cuts the power, and checks that the store opens, keeps its promises and takes a write.
func cutAndCheck(t *testing.T, d *crashfs.Disk, odds crashfs.Odds, random *rand.Rand, promised ...string) error {
	t.Helper()
	if _, err := d.PowerOn(odds, random); err != nil {
		t.Fatal(err)
	}
	_, _, err := run(t, d, 0, append(promised, "verify", "publish d")...)
	return err
}

// atEveryStep stops the work before each of its syncs in turn, and after the last.
func atEveryStep(t *testing.T, check func(d *crashfs.Disk, random *rand.Rand, promised []string) error) {
	d := crashfs.Mount(t)
	for step := int64(1); ; step++ {
		if err := d.Erase(); err != nil {
			t.Fatal(err)
		}
		succeeded, crash, err := run(t, d, step, work...)
		if crash == nil && err != nil {
			t.Fatal(err)
		}
		if err := check(d, rand.New(rand.NewPCG(uint64(step), 0)), promises[succeeded]); err != nil {
			t.Errorf("after a crash at step %d, %v: %v", step, crash, err)
		}
		if crash == nil {
			t.Logf("%d steps", step)
			return
		}
	}
}

func TestPowerLossAtAnyStepLosesNothing(t *testing.T) {
	t.Parallel()
	atEveryStep(t, func(d *crashfs.Disk, random *rand.Rand, promised []string) error {
		return cutAndCheck(t, d, crashfs.RandomOdds(random), random, promised...)
	})
}

// A killed process leaves changes that the next one sees, though they are not on the disk.
func TestAWriteAfterAKillAtAnyStepOutlivesPowerLoss(t *testing.T) {
	t.Parallel()
	atEveryStep(t, func(d *crashfs.Disk, random *rand.Rand, promised []string) error {
		if _, _, err := run(t, d, 0, "publish c"); err != nil {
			return err
		}
		return cutAndCheck(t, d, crashfs.Odds{}, random, append([]string{"want-whole c"}, promised...)...)
	})
}

func TestTheCheckFailsIfASyncIsLeftOut(t *testing.T) {
	t.Parallel()
	d := crashfs.Mount(t)
	for _, path := range []string{".", "home", "home/store", "home/store/state.db", "home/store/blobs", "home/store/uploads/*/*"} {
		if err := d.Erase(); err != nil {
			t.Fatal(err)
		}
		d.IgnoreSyncs(path)
		if _, _, err := run(t, d, 0, work...); err != nil {
			t.Fatal(err)
		}
		if cutAndCheck(t, d, crashfs.Odds{}, rand.New(rand.NewPCG(1, 0)), promises[len(work)]...) == nil {
			t.Errorf("nothing was lost without the syncs of %s", path)
		}
	}
}
