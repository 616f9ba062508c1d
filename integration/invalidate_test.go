package integration_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

// onBothStores runs a test with a source of new, empty stores: embedded ones, and then nodes.
func onBothStores(t *testing.T, test func(t *testing.T, newStore func() *testworker.Worker)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) {
		test(t, func() *testworker.Worker { return testworker.New(t, "") })
	})
	t.Run("node", func(t *testing.T) {
		test(t, func() *testworker.Worker { return testworker.New(t, testcluster.Start(t, 1).Servers()) })
	})
}

func revisionOf(t *testing.T, w *testworker.Worker) artifact.Revision {
	t.Helper()
	var status artifact.Status
	if err := json.Unmarshal([]byte(w.Do("status", "--json")), &status); err != nil {
		t.Fatal(err)
	}
	return status.Revision
}

func TestInvalidateTakesAnEntryIDAsItIsPrinted(t *testing.T) {
	onBothStores(t, func(t *testing.T, newStore func() *testworker.Worker) {
		w, export := newStore(), filepath.Join(t.TempDir(), "m.zip")
		w.Do("load", multiplier(t, 2), "--name", "m", "--shape", "x=1x1", "--shape", "x=1x2", "--shape", "x=1x3", "--shape", "x=1x4")
		w.Do("export", "m", "--output", export)
		short := regexp.MustCompile(`(?m)^entry (\w+),`).FindAllStringSubmatch(w.Do("show", "m"), -1)
		whole := regexp.MustCompile(`"id": "(\w+)"`).FindAllStringSubmatch(w.Do("show", "m", "--json"), -1)
		for i, id := range []string{short[0][1], "entry:" + short[1][1], whole[2][1]} {
			w.StartRun(waves(1, int64(i+1)), "m", "--run-only").Report()
			if output := w.Do("invalidate", id); !strings.HasPrefix(output, "invalidated 1 entry") {
				t.Errorf("invalidate %s: %s", id, output)
			}
			w.StartRun(waves(1, int64(i+1)), "m", "--run-only").Expect(3, "no entry matches")
		}
		w.Start("invalidate", short[0][1]).Expect(0, "matches no valid entry")
		w.Start("load", export).Expect(1, "--revive")
		w.StartRun(waves(1, 4), "m", "--run-only").Report()
	})
}

func TestAsNameReadsNoFileHashOrID(t *testing.T) {
	onBothStores(t, func(t *testing.T, newStore func() *testworker.Worker) {
		w := newStore()
		w.Do("load", multiplier(t, 2), "--name", "m", "--depends", "cudnn")
		shown := w.Do("show", "m", "--json")
		id, code := regexp.MustCompile(`"id": "(\w+)"`).FindStringSubmatch(shown)[1], regexp.MustCompile(`"(?:hash|code)": "(\w+)"`).FindStringSubmatch(shown)[1]
		for _, name := range []string{"absent.onnx", "entry:" + id, id[:12], code, code[:12]} {
			w.Start("invalidate", "--as-name", name).Expect(0, "matches no valid entry")
		}
		w.Start("invalidate", "--as-name", "").Expect(1, "1 to 255 bytes")
		w.StartRun(waves(1, 1), "m", "--run-only").Report()
		w.Do("invalidate", "--as-name", "cudnn")
		w.StartRun(waves(1, 1), "m", "--run-only").Expect(3, "no entry matches")
	})
}

func TestWhatWasBuiltForANameIsInvalidatedWithItButStaysWhenItMoves(t *testing.T) {
	onBothStores(t, func(t *testing.T, newStore func() *testworker.Worker) {
		w := newStore()
		// The second is too long for the prefix, and is cut inside a character.
		for _, name := range []string{"torch/model.forward", "torch/" + strings.Repeat("é", 124)} {
			edge := "built-for:" + name
			w.Do("load", multiplier(t, 2), "--name", "kernel", "--depends", strings.ToValidUTF8(edge[:min(len(edge), 255)], ""))
			w.Do("load", multiplier(t, 3), "--name", name)
			w.Do("load", multiplier(t, 4), "--name", name)
			w.StartRun(waves(1, 1), "kernel", "--run-only").Report()
			w.Do("invalidate", name)
			w.StartRun(waves(1, 1), "kernel", "--run-only").Expect(3, "no entry matches")
		}
	})
}

func TestARevisionPinnedBeforeARestoreIsNeverAcceptedAgain(t *testing.T) {
	onBothStores(t, func(t *testing.T, newStore func() *testworker.Worker) {
		w, backup := newStore(), filepath.Join(t.TempDir(), "backup")
		w.Do("load", multiplier(t, 2), "--name", "m")
		var pins []artifact.Revision
		for range 2 { // the second backup is of a restored store
			w.Do("strategy", "m", "run-only")
			w.Do("reset", "m") // leaves history, whose expiry must not undo the refusal
			w.Do("load", multiplier(t, 2), "--name", "m")
			pins = append(pins, revisionOf(t, w))
			w.Do("backup", backup)
			w.Do("invalidate", "lost")
			pins = append(pins, revisionOf(t, w))

			w = newStore()
			w.Do("restore", backup)
			w.Do("gc", "--retention", "0s")
			for revisionOf(t, w) <= pins[len(pins)-1] {
				w.Do("invalidate", "filler")
			}
			for _, pin := range pins {
				w.StartRun(waves(1, 1), "m", "--revision", fmt.Sprint(pin)).Expect(1, "before the store was restored")
			}
			w.StartRun(waves(1, 1), "m", "--revision", fmt.Sprint(revisionOf(t, w))).Report()
		}
	})
}
