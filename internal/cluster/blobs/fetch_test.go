package blobs

import (
	"errors"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/store"
)

// newNode knows of no members.
type newNode struct {
	Raft
	peer.Identity
}

func (newNode) MemberID() raft.ServerID     { return "n1" }
func (newNode) Members() []peer.Member      { return nil }
func (newNode) Leader() (peer.Member, bool) { return peer.Member{}, false }

// A new node has the state from a snapshot a moment before it has the snapshot's list of members.
func TestANodeThatKnowsNoMembersCallsNoBlobLost(t *testing.T) {
	opened, err := store.Open(t.TempDir(), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer opened.Close()
	b := New(tasks.NewGroup(nil), peer.New(t.Context(), peer.Config{}, newNode{}), opened, newNode{}, 0)
	if err := b.readFromPeers(artifact.BlobOf([]byte("blob"))).next(); !errors.Is(err, artifact.Unavailable) {
		t.Errorf("got %v, want it to be unavailable", err)
	}
}
