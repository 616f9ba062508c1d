package cluster_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// around names the failpoints on both sides of each step. A step that ends in a
// dot stands for the sync, the rename and the folder's sync that install a file.
func around(steps ...string) (points []string) {
	for _, step := range steps {
		if strings.HasSuffix(step, ".") {
			points = append(points, around(step+"sync", step+"rename", step+"dirsync")...)
		} else {
			points = append(points, step+".before", step+".after")
		}
	}
	return points
}

func withFailpoints(t *testing.T) *testcluster.Cluster {
	c := testcluster.New(t, "--log-size", "32KiB")
	c.Tags = []string{"failpoints"}
	return c
}

// hitFailpoint runs a node, and calls work, until the failpoint has been hit. It leaves the node stopped and disarmed.
func hitFailpoint(t *testing.T, n *testcluster.Node, point, action string, work func()) {
	t.Helper()
	n.Kill()
	skip := len(n.Log())
	n.Env = []string{"ARTIFACTD_FAILPOINTS=" + point + "=" + action}
	n.Start()
	testcluster.Eventually(t, func() error {
		if work(); !strings.Contains(n.Log()[skip:], "failpoint "+point) {
			return errors.New("failpoint " + point + " has not been hit")
		}
		return nil
	})
	n.Kill()
	n.Env = nil
}

func TestAFailureAtAnyStepOfAWriteLosesNothing(t *testing.T) {
	t.Parallel()
	testcluster.Binary(t, "artifactd", "failpoints")
	for _, action := range []string{"crash", "full"} {
		t.Run(action, func(t *testing.T) {
			t.Parallel()
			c := withFailpoints(t)
			n := c.Add()
			c.StartAll()
			stored, hasty, serial := fill(t, n.Client()), n.Client(client.WithPatience(0)), 0
			write := func(size int) {
				serial++
				key := fmt.Sprint("key", serial)
				if data := sample.Bytes(key, size); tryPut(t, hasty, key, data) == nil {
					stored.objects[key] = data
				}
			}
			for _, point := range around("log.sync", "log.truncate", "log.remove", "votes.write", "segment.", "snapshot.",
				"database.commit", "database.", "mkdir.dirsync", "upload.", "blobs.dirsync") {
				if action == "full" && strings.HasPrefix(point, "votes.write") {
					continue // it overwrites in place
				}
				hitFailpoint(t, n, point, action, func() {
					write(small)
					write(40 << 10)
					_, _ = hasty.Collect(t.Context(), strings.HasPrefix(point, "database"))
				})
			}
			c.StartAll()
			stored.check(t, n)
			if repaired := verify(t, n.Client()); repaired > 0 {
				t.Errorf("%d blobs were damaged", repaired)
			}
		})
	}
}

func TestACrashAtAnyStepOfAFirstStartIsHarmless(t *testing.T) {
	t.Parallel()
	c := withFailpoints(t)
	n := c.Add()
	points := around("identity.", "database.", "votes.", "segment.sync", "votes.write", "log.sync")
	for i, point := range append(points, around("identity.rename")...) {
		action := "crash"
		if i >= len(points) {
			action = "crash@2" // the write that names the new cluster
		}
		n.Kill()
		must(t, os.RemoveAll(n.Dir))
		hitFailpoint(t, n, point, action, func() {})
		c.StartAll()
		must(t, tryPut(t, n.Client(), "key", nil))
	}
}

func logHolds(n *testcluster.Node, text string) bool {
	segments, _ := filepath.Glob(filepath.Join(n.Dir, "raft", "*.log"))
	return slices.ContainsFunc(segments, func(path string) bool {
		data, _ := os.ReadFile(path)
		return strings.Contains(string(data), text)
	})
}

// Raft records a snapshot before it restores it. A crash between the two must not leave a hole.
func TestACrashAtAnyStepOfCatchingUpLosesNothing(t *testing.T) {
	t.Parallel()
	c := withFailpoints(t)
	leader := c.Add()
	replica := c.Add("--replica", "--join", leader.Address)
	c.StartAll()
	stored, to := fill(t, leader.Client()), leader.Client()
	for _, point := range around("database.", "snapshot.", "log.remove", "log.sync", "mend.") {
		// The leader may be sending the last snapshot again; the next must find a log to replace.
		testcluster.Eventually(t, func() error {
			stored.put(t, replica.Client(), "before "+point, 0)
			if !logHolds(replica, "before "+point) {
				return errors.New("the replica's log is empty")
			}
			return nil
		})
		replica.Kill()
		leader.Kill() // a leader that has just sent a snapshot keeps more log
		leader.Start()
		stored.put(t, to, point, 40<<10)
		for i := range 3 {
			stored.put(t, to, fmt.Sprint(point, i), 20<<10)
		}
		waitTrimmed(t, leader)
		hitFailpoint(t, replica, point, "crash", func() { stored.put(t, to, "during "+point, 0) })
		c.StartAll()
	}
	stored.check(t, replica)
	verify(t, to)
}

func TestALeaderKeepsItsLogWhileItDumpsASnapshot(t *testing.T) {
	t.Parallel()
	c := withFailpoints(t)
	leader := c.Add()
	leader.Env = []string{"ARTIFACTD_FAILPOINTS=snapshot.dump=pause"}
	c.StartAll()
	var stored content
	write := func(name string) { // several times --log-size
		for i := range 6 {
			stored.put(t, leader.Client(), fmt.Sprint(name, i), 20<<10)
		}
	}
	write("before")
	waitTrimmed(t, leader)
	replica := c.Add("--replica", "--join", leader.Address)
	replica.Start()
	leader.WaitLog("failpoint snapshot.dump")
	write("during")
	time.Sleep(500 * time.Millisecond) // in which the log's size is checked five times
	leader.Signal(syscall.SIGUSR1)
	replica.WaitReady()
	stored.check(t, replica)
	if count := strings.Count(replica.Log(), "loaded a snapshot"); count != 1 {
		t.Errorf("the replica needed %d snapshots", count)
	}
}
