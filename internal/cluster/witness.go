package cluster

import (
	"context"
	"maps"
	"math"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
)

// This file is a node's part as the witness of its peers. The protocol is in registration.go.

// A registration asks a peer to talk to this incarnation of a member, and to no other.
type registration struct {
	Lineage   lineage `json:"lineage"`
	Term      uint64  `json:"term"`
	LastIndex uint64  `json:"last_index"`
	Stale     bool    `json:"stale"` // it knows so, and will recover before it takes part
	Alone     bool    `json:"alone"` // it believes that it is the only voter
}

// A verdict answers a registration. With neither Rival nor Stale, the incarnation is registered.
type verdict struct {
	Rival string `json:"rival,omitempty"` // the address at which another incarnation answers
	// Incumbent, with Rival, means that the configuration has the caller's address and not the rival's.
	Incumbent bool `json:"incumbent,omitempty"`
	Stale     bool `json:"stale,omitempty"`

	// The witness's state, read after it stopped talking to other incarnations.
	Term   uint64   `json:"term"`
	Log    position `json:"log"`
	Voters []member `json:"voters"`
}

// A position is the end of a log.
type position struct {
	Term  uint64 `json:"term"`
	Index uint64 `json:"index"`
}

// before is Raft's comparison of a candidate's log with a voter's.
func (p position) before(q position) bool {
	return p.Term < q.Term || p.Term == q.Term && p.Index < q.Index
}

func (c *Cluster) logEnd() (position, error) {
	snapshot := c.snapshots.Latest()
	last, err := c.log.LastIndex()
	if err != nil || last <= snapshot.Index {
		return position{snapshot.Term, snapshot.Index}, err
	}
	var entry raft.Log
	if err := c.log.GetLog(last, &entry); err != nil {
		return position{}, artifact.Refuse(artifact.Unavailable, "the log of node %s is changing: %v", c.ID(), err)
	}
	return position{entry.Term, entry.Index}, nil
}

// durable is how much of the log each peer is known to have had on its disk.
type durable struct {
	mu   sync.Mutex
	logs map[raft.ServerID]durableLog
}

type durableLog struct {
	index uint64
	term  uint64 // a leader of a later term may have cut the log short
}

// acknowledged notes a follower's answer to this node as the leader of term.
func (d *durable) acknowledged(id raft.ServerID, index, term uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.logs == nil {
		d.logs = map[raft.ServerID]durableLog{}
	}
	if index > 0 {
		d.logs[id] = durableLog{index, term}
	}
}

// committed notes a leader's commit index. No later leader takes those entries away.
func (d *durable) committed(id raft.ServerID, index uint64) {
	d.acknowledged(id, index, math.MaxUint64)
}

func (d *durable) lostBy(id raft.ServerID, r registration) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	had := d.logs[id]
	return r.LastIndex < had.index && r.Term <= had.term
}

// witness judges a peer's registration.
func (c *Cluster) witness(ctx context.Context, r registration) (v verdict, err error) {
	from, _ := caller(ctx)
	if len(r.Lineage) == 0 {
		return v, artifact.Refuse(artifact.Invalid, "the registration names no incarnation")
	}
	offered := registered{r.Lineage.last(), from.Address}
	if known, isKnown := c.incarnations().Peers[from.ID]; known != offered {
		listed := c.listedAddress(from.ID)
		if !isKnown {
			known.Address = listed
		}
		if c.hasRival(ctx, member{ID: from.ID, Address: known.Address}, offered.Token) {
			return verdict{Rival: known.Address, Incumbent: from.Address == listed && known.Address != listed}, nil
		}
		forgot := isKnown && (!r.Lineage.includes(known.incarnation) || c.peers.durable.lostBy(from.ID, r))
		if forgot && !r.Stale || r.Alone && listed != "" && c.leadsQuorum(ctx) {
			return verdict{Stale: true}, nil
		}
		if err := c.replaceIncarnation(ctx, from.ID, known.Token, offered); err != nil {
			return v, err
		}
	}
	c.hear(from)
	v.Log, err = c.logEnd()
	v.Term, v.Voters = c.raft().CurrentTerm(), c.voters()
	return v, err
}

func (c *Cluster) leadsQuorum(ctx context.Context) bool {
	_, _, err := c.readable.confirming.join(ctx, nothing{})
	return err == nil
}

// listedAddress returns a member's address in Raft's configuration, or "".
func (c *Cluster) listedAddress(id raft.ServerID) string {
	for _, server := range c.raft().GetConfiguration().Configuration().Servers {
		if server.ID == id {
			return parseTarget(server.Address).Address
		}
	}
	return ""
}

// hasRival reports whether m answers at its address, as another incarnation than token.
func (c *Cluster) hasRival(ctx context.Context, m member, token string) bool {
	if m.Address == "" {
		return false
	}
	g, err := c.hello(ctx, m.Address)
	return err == nil && g.ID == m.ID && g.Cluster == c.identity.get().Cluster && g.Incarnation != token
}

// replaceIncarnation registers next, unless another has replaced old since the registration was judged.
func (c *Cluster) replaceIncarnation(ctx context.Context, id raft.ServerID, old string, next registered) error {
	if ctx.Err() != nil { // the search for a rival was cut short
		return ctx.Err()
	}
	members := c.members()
	var replaced bool
	err := c.identity.incarnations.update(func(i *incarnations) {
		if replaced = i.Peers[id].Token == old; !replaced {
			return
		}
		if len(i.Peers) > 2*len(members)+8 {
			maps.DeleteFunc(i.Peers, func(id raft.ServerID, _ registered) bool { _, isMember := find(members, id); return !isMember })
		}
		i.Peers[id] = next
	})
	if err != nil { // a full disk must not keep a peer from restarting
		c.logger.Warn("a peer's start could not be recorded", "node", member{ID: id}.name(), "error", err)
	}
	if !replaced {
		return artifact.Refuse(artifact.Unavailable, "another incarnation of node %s has just registered", member{ID: id}.name())
	}
	return nil
}

// admitIncarnation refuses a peer that is not the registered incarnation of its member.
// A node of version 1 has no token, and a new member has yet to register.
func (c *Cluster) admitIncarnation(m member, token string) error {
	if known, isKnown := c.incarnations().Peers[m.ID]; isKnown && token != "" && token != known.Token {
		return artifact.Refuse(artifact.Unavailable, "this start of node %s is not registered with node %s", m.name(), c.ID())
	}
	return nil
}
