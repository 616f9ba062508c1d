package cluster

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// A node that thaws applies minutes of the log at once, and only then reads a write that waited in its socket.
func TestAWriteThatWaitedForAFrozenNodeIsNotAppliedAgain(t *testing.T) {
	t.Parallel()
	c, key := lone(t), storeapi.ObjectKey{Namespace: "n", Key: "key"}
	write := func(request storeapi.ID, value string) error {
		_, _, err := c.PutObject(t.Context(), request, key, strings.NewReader(value), -1)
		return err
	}
	held := storeapi.NewID()
	must(t, errors.Join(write(held, "old"), write(storeapi.NewID(), "newer")))

	c.peers.arrivals.mu.Lock() // no tick passes during a freeze
	for i := range 5 {
		entry, err := raftcmd.Encode(storeapi.NewID(), &raftcmd.Prune{}, storeapi.Payload{})
		raftcmd.Stamp(entry, time.Now().Add(time.Duration(i)*3*time.Minute))
		must(t, errors.Join(err, c.raft().Apply(entry, 0).Error()))
	}
	err, unready := write(held, "old"), c.Ready()
	c.peers.arrivals.mu.Unlock()
	if !errors.Is(err, artifact.Unavailable) || unready == nil {
		t.Errorf("the write gave %v and readiness %v, want both refused", err, unready)
	}
	object, err := storeapi.Read(c.store, func(v storeapi.View) (storeapi.Object, error) { return v.Object(key) })
	if must(t, err); object.Blob != artifact.BlobOf([]byte("newer")) {
		t.Error("the held write has replaced a later one")
	}

	testcluster.Eventually(t, c.Ready)
	must(t, write(storeapi.NewID(), "later"))
}
