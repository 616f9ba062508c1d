package cluster_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

var (
	searchSeed      = flag.Uint64("search.seed", 1, "the seed of the search's first schedule")
	searchSchedules = flag.Uint64("search.schedules", 8, "how many schedules the search runs, with consecutive seeds")
	searchPatience  = flag.Duration("search.patience", testcluster.Patience, "how long a cluster without faults may take to make progress")
)

// runSchedule returns what went wrong, and counts of what was done.
func runSchedule(t *testing.T, s schedule) (map[string]int, error) {
	r := newTrial(t, s)
	err := r.run(s)
	r.counts["operations"], r.counts["operations of unknown outcome"] = len(r.history.operations), r.history.unknown
	r.counts["acknowledged writes"] = r.history.acknowledged()
	if err != nil {
		for _, n := range r.cluster.Nodes {
			must(t, os.WriteFile(filepath.Join(t.ArtifactDir(), n.ID+".log"), []byte(n.Log()), 0o600))
		}
		err = fmt.Errorf("%w\nwhat was done:\n  %s", err, strings.Join(r.trace, "\n  "))
	}
	return r.counts, err
}

func formatCounts(counts map[string]int) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(name, "=", counts[name]))
	}
	return strings.Join(parts, ", ")
}

// docs/design/testing.md describes the search and its long run.
func TestSearchOfFaultSchedules(t *testing.T) {
	t.Parallel()
	search(t, *searchSchedules, drawSchedule)
}

func TestSearchWithABucket(t *testing.T) {
	t.Parallel()
	search(t, (*searchSchedules+3)/4, func(seed uint64) schedule { return withBucket(drawSchedule(seed)) })
}

func search(t *testing.T, schedules uint64, draw func(seed uint64) schedule) {
	test := t.Name()
	var mu sync.Mutex
	totals := map[string]int{}
	t.Cleanup(func() { t.Log("in all:", formatCounts(totals)) })
	for seed := *searchSeed; seed < *searchSeed+schedules; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			s := draw(seed)
			t.Cleanup(func() { // a panic in a node's log fails the test only in a later cleanup
				if t.Failed() {
					t.Logf("%v\nto replay: go test ./integration/cluster -run %s -search.seed %d -search.schedules 1 -count 10 -artifacts", s, test, seed)
				}
			})
			counts, err := runSchedule(t, s)
			if counts["schedules"]++; err != nil {
				counts["failed schedules"]++
				t.Error(err)
			}
			t.Log(formatCounts(counts))
			mu.Lock()
			defer mu.Unlock()
			for name, count := range counts {
				totals[name] += count
			}
		})
	}
}

// A killed node leaves names that its next run sees, though they are not on the disk.
func TestWritesAfterAKillOutlivePowerLoss(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]schedule{
		"in a new folder":  {logSize: "1MiB", steps: []step{{fault: killOne, at: "sync ."}, {repair: true, writes: 5, fault: powerLossAll}}},
		"in a new segment": {logSize: "1MiB", steps: []step{{writes: 35, fault: killOne, at: "sync node/raft"}, {repair: true, writes: 5, fault: powerLossAll}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.seed, s.nodes = 1, 1
			if _, err := runSchedule(t, s); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestAScheduleFailsIfASyncIsLeftOut(t *testing.T) {
	t.Parallel()
	for name, pattern := range map[string]string{
		"the log":            "node/raft/*.log",
		"the database":       "node/state.db",
		"an upload's bytes":  "node/uploads/*/*",
		"the names of blobs": "node/blobs",
		"the names in a log": "node/raft",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, err := runSchedule(t, schedule{seed: 1, nodes: 1, logSize: "32KiB", steps: []step{
				{writes: 1, fault: ignoreSyncs, at: pattern},
				{writes: 60, fault: powerLossAll},
			}})
			if !errors.Is(err, errLostWrite) && !errors.Is(err, errNotLinearizable) && !errors.Is(err, errNodeExited) {
				t.Fatalf("got %v, want the loss to be caught", err)
			}
			t.Log(err)
		})
	}
}
