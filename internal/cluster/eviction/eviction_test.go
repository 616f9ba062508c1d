package eviction

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/store"
)

// A loneLeader stands for the rest of a cluster: it applies each command straight to a store.
type loneLeader struct {
	Raft
	peer.Identity
	mu    sync.Mutex
	store storeapi.Store
}

func (*loneLeader) MemberID() raft.ServerID { return "n1" }
func (*loneLeader) Members() []peer.Member  { return []peer.Member{{ID: "n1"}} }
func (*loneLeader) IsLeader() bool          { return true }

func (l *loneLeader) Do(_ context.Context, command raftcmd.Command, result any) error {
	return l.write(command, storeapi.Payload{}, result)
}

func (l *loneLeader) write(command raftcmd.Command, payload storeapi.Payload, result any) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	change := storeapi.Change{Index: l.store.Index() + 1, Request: storeapi.NewID(), Time: time.Now(), Payload: payload}
	outcome, err := l.store.Apply(change, func(tx storeapi.Tx) (any, error) { return raftcmd.Apply(command, tx) })
	return errors.Join(err, outcome.Result(result))
}

func TestTheOldestObjectSurvivesIfItWasJustUsed(t *testing.T) {
	opened, err := store.Open(t.TempDir(), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer opened.Close()
	leader := &loneLeader{store: opened}
	key := func(name string) storeapi.ObjectKey { return storeapi.ObjectKey{Namespace: "n", Key: name} }
	for _, name := range []string{"used", "unused", "newest"} {
		payload, blob, err := opened.PackStream(strings.NewReader(string(sample.Bytes(name, 10_000))), -1)
		if err := errors.Join(err, leader.write(&raftcmd.PutObject{ObjectKey: key(name), Blob: blob}, payload, nil)); err != nil {
			t.Fatal(err)
		}
	}
	group := tasks.NewGroup(slog.New(slog.DiscardHandler))
	defer group.Wait()
	defer group.Stop(nil)
	evictor := New(group, peer.New(group.Ctx, peer.Config{}, leader), opened, leader, leader, Config{MaxSize: 27_000})
	status, _ := opened.Status()
	evictor.NoteUse(storeapi.ObjectItem(key("used")), status.Revision)
	group.Go(evictor.Run)

	testcluster.Eventually(t, func() error {
		if evictor.Evicted.Load() == 0 {
			return errors.New("nothing has been evicted")
		}
		return nil
	})
	for name, want := range map[string]error{"used": nil, "unused": artifact.ErrNotFound, "newest": nil} {
		if _, err := storeapi.Read(opened, func(v storeapi.View) (storeapi.Object, error) { return v.Object(key(name)) }); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
}
