package cluster_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/store"
)

// flip flips a bit in every place where a file holds the given bytes.
func flip(t *testing.T, path string, within []byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	defer file.Close()
	if !bytes.Contains(data, within) {
		t.Fatalf("%s does not hold the bytes to damage", path)
	}
	for at := bytes.Index(data, within); at >= 0; at = bytes.Index(data, within) {
		data[at] ^= 0x10
		_, err = file.WriteAt(data[at:at+1], int64(at))
		must(t, err)
	}
}

func fileOf(n *testcluster.Node, data []byte) string {
	return filepath.Join(n.Dir, "blobs", artifact.Sum(data).String())
}

func database(n *testcluster.Node) string { return filepath.Join(n.Dir, "state.db") }

func TestADamagedBlobIsFetchedAgainAndNeverServed(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	stored, n := fill(t, c.Client()), c.Nodes[0]
	verify(t, c.Client())
	big, little := stored.objects["first/large"], stored.objects["first/0"]

	flip(t, fileOf(n, big), big[large-100:]) // in the last chunk, when most has been sent
	if status, got := curl(t, "GET", n.URL()+"/cache/test/first/large", nil); status != 200 || !bytes.Equal(got, big) {
		t.Fatalf("a client that cannot resume got %d and %d bytes", status, len(got))
	}
	must(t, os.Truncate(fileOf(n, big), large/2))
	stored.check(t, n)
	must(t, os.Remove(fileOf(n, big)))
	stored.check(t, n)

	n.Stop()
	flip(t, database(n), little[100:120])
	flip(t, fileOf(n, big), big[:20])
	c.StartAll()
	if repaired := verify(t, c.Client()); repaired != 2 {
		t.Errorf("verify repaired %d blobs, want 2", repaired)
	}

	for _, n := range c.Nodes {
		flip(t, fileOf(n, big), big[:20])
	}
	if got, err := get(t, n.Client(), "first/large", client.Local); err == nil || len(got) > 0 {
		t.Errorf("with every copy damaged: got %d bytes, %v", len(got), err)
	}
	if got, err := get(t, n.Client(), "first/large", client.Local); !errors.Is(err, artifact.ErrNotFound) {
		t.Errorf("with every copy set aside: got %d bytes, %v", len(got), err)
	}
	reports, err := c.Client().Verify(t.Context())
	if must(t, err); !strings.Contains(fmt.Sprint(reports[1].Problems), "belongs to object test/first/large") {
		t.Errorf("verify reported %+v", reports)
	}
	must(t, tryPut(t, n.Client(), "first/large", big))
	stored.check(t, c.Nodes...)
}

func TestTheScrubRepairsWhatNobodyReads(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 2, "--scrub-interval", "200ms")
	big, n := fill(t, c.Client()).objects["first/large"], c.Nodes[0]
	verify(t, c.Client())
	flip(t, fileOf(n, big), big[:20])
	n.WaitLog("repaired=1")
	if data, _ := os.ReadFile(fileOf(n, big)); !bytes.HasPrefix(data, big) {
		t.Error("the file is still damaged")
	}
}

func TestVerifyFindsAReplicaThatDiffers(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	n := c.Nodes[1]
	fill(t, n.Client())
	n.Stop()
	s, err := store.Open(n.Dir, store.Options{})
	must(t, err)
	_, err = s.Apply(storeapi.Change{Index: s.Index() + 1}, func(tx storeapi.Tx) (any, error) {
		return nil, tx.DeleteObject(storeapi.ObjectKey{Namespace: namespace, Key: "first/0"})
	})
	must(t, errors.Join(err, s.Close()))
	must(t, tryPut(t, c.Client(), "takes that index", nil))
	c.StartAll()
	err = ctl(t, nil, "verify", "--server", c.Servers())
	if wantError(t, err, "its state differs from that of 2 other nodes"); strings.Count(err.Error(), "differs") != 1 {
		t.Errorf("more than the odd node was blamed: %v", err)
	}
}

func TestADamagedNodeSaysSoAndIsRebuiltFromItsPeers(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	stored := fill(t, c.Client())
	digest := artifact.Sum(stored.objects["first/0"])
	for name, damage := range map[string]func(n *testcluster.Node){
		"a flipped bit": func(n *testcluster.Node) { flip(t, database(n), append([]byte("test/first/0"), digest[:]...)[11:]) },
		"a short file":  func(n *testcluster.Node) { must(t, os.Truncate(database(n), 3*4096)) },
		"no file":       func(n *testcluster.Node) { must(t, os.Remove(database(n))) },
		"zeroed pages": func(n *testcluster.Node) {
			must(t, errors.Join(os.Truncate(database(n), 2*4096), os.Truncate(database(n), 32<<20)))
		},
		"a flipped bit in the log": func(n *testcluster.Node) {
			flip(t, filepath.Join(n.Dir, "raft", fmt.Sprintf("%020d.log", 1)), stored.objects["first/1"][:20])
		},
	} {
		t.Log(name)
		n := c.Followers()[0]
		stored.check(t, n)
		n.Stop()
		damage(n)
		skip := len(n.Log())
		n.Start()
		testcluster.Eventually(t, func() error { // damage that a start does not touch shows when it is read
			if _, _ = n.Client(client.WithPatience(0)).Verify(t.Context()); n.Running() {
				return errors.New("the damaged node still runs")
			}
			return nil
		})
		if log := n.Log()[skip:]; n.Wait() != 1 || !strings.Contains(log, "is damaged") || !strings.Contains(log, "artifactd rebuild --data") {
			t.Fatalf("%s: the node said: %s", name, log)
		}
		if output, err := n.Offline("rebuild"); err != nil {
			t.Fatal(err, output)
		}
		c.StartAll()
		stored.check(t, n)
	}
	verify(t, c.Client())
}
