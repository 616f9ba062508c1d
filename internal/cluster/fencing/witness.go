package fencing

import (
	"context"
	"maps"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/consensus"
	"github.com/artifactd/artifactd/internal/cluster/datadir"
	"github.com/artifactd/artifactd/internal/cluster/peer"
)

// A registration asks a peer to talk to this incarnation of a member, and to no other.
type registration struct {
	Lineage   datadir.Lineage `json:"lineage"`
	Term      uint64          `json:"term"`
	LastIndex uint64          `json:"last_index"`
	Stale     bool            `json:"stale"` // it knows so, and will recover before it takes part
	Alone     bool            `json:"alone"` // it believes that it is the only voter
}

// A verdict answers a registration. With neither Rival nor Stale, the incarnation is registered.
type verdict struct {
	Rival string `json:"rival,omitempty"` // the address at which another incarnation answers
	// Incumbent, with Rival, means that the configuration has the caller's address and not the rival's.
	Incumbent bool `json:"incumbent,omitempty"`
	Stale     bool `json:"stale,omitempty"`

	// The witness's state, read after it stopped talking to other incarnations.
	Term   uint64             `json:"term"`
	Log    consensus.Position `json:"log"`
	Voters []peer.Member      `json:"voters"`
}

// witness decides on a peer's registration: steps 2 and 3 of the protocol.
func (f *Registrar) witness(ctx context.Context, r registration) (v verdict, err error) {
	from, _ := peer.Caller(ctx)
	if len(r.Lineage) == 0 {
		return v, artifact.Refuse(artifact.Invalid, "the registration names no incarnation")
	}
	offered := datadir.Registered{Incarnation: r.Lineage.Last(), Address: from.Address}
	if known, isKnown := f.dir.Incarnations.Get().Peers[from.ID]; known != offered {
		listed := f.raft.ListedAddress(from.ID)
		if !isKnown {
			known.Address = listed
		}
		if f.hasRival(ctx, peer.Member{ID: from.ID, Address: known.Address}, offered.Token) {
			return verdict{Rival: known.Address, Incumbent: from.Address == listed && known.Address != listed}, nil
		}
		forgot := isKnown && (!r.Lineage.Includes(known.Incarnation) || f.raft.HasLostEntries(from.ID, r.Term, r.LastIndex))
		if forgot && !r.Stale || r.Alone && listed != "" && f.raft.ConfirmLeadership(ctx) == nil {
			return verdict{Stale: true}, nil
		}
		if err := f.replaceIncarnation(ctx, from.ID, known.Token, offered); err != nil {
			return v, err
		}
	}
	f.net.SetAddress(from)
	v.Log, err = f.raft.LogEnd()
	v.Term, v.Voters = f.raft.Term(), f.raft.Voters()
	return v, err
}

// hasRival reports whether m answers at its address, as another incarnation than token.
func (f *Registrar) hasRival(ctx context.Context, m peer.Member, token string) bool {
	if m.Address == "" {
		return false
	}
	g, err := f.net.Hello(ctx, m.Address)
	return err == nil && g.ID == m.ID && g.Cluster == f.dir.Identity.Get().Cluster && g.Incarnation != token
}

// replaceIncarnation registers next, unless another has replaced old since the registration was judged.
func (f *Registrar) replaceIncarnation(ctx context.Context, id raft.ServerID, old string, next datadir.Registered) error {
	if ctx.Err() != nil { // the search for a rival was cut short
		return ctx.Err()
	}
	members := f.raft.Members()
	var replaced bool
	err := f.dir.Incarnations.Update(func(i *datadir.Incarnations) {
		replaced = i.Peers[id].Token == old
		if !replaced {
			return
		}
		if len(i.Peers) > 2*len(members)+8 {
			maps.DeleteFunc(i.Peers, func(id raft.ServerID, _ datadir.Registered) bool {
				_, isMember := peer.Find(members, id)
				return !isMember
			})
		}
		i.Peers[id] = next
	})
	if err != nil { // a full disk must not keep a peer from restarting
		f.group.Logger.Warn("a peer's start could not be recorded", "node", peer.Member{ID: id}.Name(), "error", err)
	}
	if !replaced {
		return artifact.Refuse(artifact.Unavailable, "another incarnation of node %s has just registered", peer.Member{ID: id}.Name())
	}
	return nil
}
