package cluster

import (
	"errors"
	"log/slog"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/datadir"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/stats"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// lone returns a cluster of one that is ready, in this process.
func lone(t *testing.T, clock func() time.Time) *Cluster {
	server := httptest.NewUnstartedServer(nil)
	c, err := Open(Config{
		Config: datadir.Config{Dir: t.TempDir(), ID: "n1", Address: server.Listener.Addr().String(), LogSize: 32 << 10},
		Logger: slog.New(slog.DiscardHandler), clock: clock,
	}, new(stats.Lookups))
	must(t, err)
	server.Config.Handler = c.Net.Handler()
	server.Start()
	t.Cleanup(func() {
		must(t, c.Close())
		server.Close()
	})
	testcluster.Eventually(t, c.Health.Ready)
	return c
}

// A node that thaws applies minutes of the log at once, and only then reads a write that waited in its socket.
func TestAWriteThatWaitedForAFrozenNodeIsNotAppliedAgain(t *testing.T) {
	t.Parallel()
	var ahead atomic.Int64
	c := lone(t, func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) })
	key := storeapi.ObjectKey{Namespace: "n", Key: "key"}
	write := func(request storeapi.ID, value string) error {
		payload, blob, err := c.Blobs.StageObject(strings.NewReader(value), -1)
		must(t, err)
		_, err = c.Writer.Write(t.Context(), request, &raftcmd.PutObject{ObjectKey: key, Blob: blob}, payload, nil)
		return err
	}
	held := storeapi.NewID()
	must(t, errors.Join(write(held, "old"), write(storeapi.NewID(), "newer")))

	c.Writer.arrivals.mu.Lock() // no tick passes during a freeze
	for i := range 5 {
		entry, err := raftcmd.Encode(storeapi.NewID(), &raftcmd.Prune{}, storeapi.Payload{})
		must(t, err)
		ahead.Store(int64(time.Duration(i) * 3 * time.Minute))
		_, err = c.Raft.Commit(t.Context(), entry, nil)
		must(t, err)
	}
	ahead.Store(0)
	err, unready := write(held, "old"), c.Health.Ready()
	c.Writer.arrivals.mu.Unlock()
	if !errors.Is(err, artifact.Unavailable) || unready == nil {
		t.Errorf("the write gave %v and readiness %v, want both refused", err, unready)
	}
	object, err := storeapi.Read(c.Dir.Store, func(v storeapi.View) (storeapi.Object, error) { return v.Object(key) })
	if must(t, err); object.Blob != artifact.BlobOf([]byte("newer")) {
		t.Error("the held write has replaced a later one")
	}

	testcluster.Eventually(t, c.Health.Ready)
	must(t, write(storeapi.NewID(), "later"))
}
