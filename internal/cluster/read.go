package cluster

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/failpoint"
)

// missWait bounds the confirmation of a miss, and so is longer than an election.
const missWait = 2 * time.Second

// readable finds the index that a linearizable read must wait for.
type readable struct {
	asking     rounds[nothing, uint64] // any node asks the leader
	confirming rounds[nothing, uint64] // the leader asks the voters
	term       atomic.Uint64           // the last term in which this node committed a command as leader
}

func (r *readable) init(c *Cluster) {
	r.asking.run = func([]nothing) (uint64, error) {
		ctx, cancel := context.WithTimeout(c.ctx, quorumWait)
		defer cancel()
		reign, _ := c.leadership.current()
		return c.calls.readIndex.duringReign(ctx, reign, c.store.Index())
	}
	r.confirming.run = func([]nothing) (uint64, error) { return c.confirmLeadership() }
}

// Sync returns once this replica has every change that was acknowledged, or
// seen by anyone, before the call.
func (c *Cluster) Sync(ctx context.Context) error {
	if failpoint.Removed("read-barrier") && c.identity.get().Joined {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, quorumWait)
	defer cancel()
	index, _, err := c.readable.asking.join(ctx, nothing{})
	for err != nil {
		if !pause(ctx, retryEvery) || c.ctx.Err() != nil {
			if _, known := c.leader(); !known {
				return c.noLeader()
			}
			return artifact.Refuse(artifact.Unavailable, "node %s cannot confirm the leader: %v", c.ID(), err)
		}
		index, _, err = c.readable.asking.join(ctx, nothing{})
	}
	if err := c.store.WaitFor(ctx, index); err != nil {
		return artifact.Refuse(artifact.Unavailable, "node %s is catching up: at index %d of %d", c.ID(), c.store.Index(), index)
	}
	return nil
}

// readIndex runs on the leader, for a caller that has applied the given index.
func (c *Cluster) readIndex(ctx context.Context, has uint64) (uint64, error) {
	index, _, err := c.readable.confirming.join(ctx, nothing{})
	if from, remote := caller(ctx); err == nil && remote && has < index {
		c.raft().transport.hurry(from.ID, index)
	}
	return index, err
}

// confirmLeadership returns the commit index, once a quorum of voters has
// answered a heartbeat sent after it was read. Raft's VerifyLeader also counts
// non-voters and old answers, and a Barrier would write to every disk.
func (c *Cluster) confirmLeadership() (uint64, error) {
	ctx, cancel := context.WithTimeout(c.ctx, 2*electionTimeout)
	defer cancel()
	run := c.raft()
	term := run.CurrentTerm()
	deposed := artifact.Refuse(artifact.Unavailable, "node %s does not lead a quorum", c.ID())
	if run.State() != raft.Leader {
		return 0, deposed
	}
	if c.readable.term.Load() != term {
		// Until now the commit index may be behind, or at an entry that the store never sees.
		data, err := raftcmd.Encode(storeapi.NewID(), &raftcmd.Mark{}, storeapi.Payload{})
		if err == nil {
			_, err = c.propose(c.ctx, proposal{entries: [][]byte{data}})
		}
		if err != nil || run.CurrentTerm() != term {
			return 0, deposed
		}
		c.readable.term.Store(term)
	}
	index, voters := run.CommitIndex(), c.voters()
	others := c.others(voters)
	answers := make(chan bool, len(others))
	for _, m := range others {
		go func() { answers <- run.transport.confirmsSoon(m, term) }()
	}
	for needed, left := majority(voters)-(len(voters)-len(others)), len(others); needed > 0; left-- {
		if left < needed {
			return 0, deposed
		}
		select {
		case confirmed := <-answers:
			if confirmed {
				needed--
			}
		case <-ctx.Done():
			return 0, deposed
		}
	}
	if run.CurrentTerm() != term {
		return 0, deposed
	}
	return index, nil
}

// Read calls read with a state that is at least as new as the call.
func Read[T any](ctx context.Context, c *Cluster, read func(storeapi.View) (T, error)) (result T, err error) {
	if err := c.Sync(ctx); err != nil {
		return result, err
	}
	return storeapi.Read(c.store, read)
}

// readLocal reads this replica, with no need for a quorum. While there is a
// leader, or one is about to be elected, it confirms that a miss is a miss.
func readLocal[T any](ctx context.Context, c *Cluster, read func(storeapi.View) (T, error)) (T, error) {
	result, err := storeapi.Read(c.store, read)
	if !errors.Is(err, artifact.ErrNotFound) {
		return result, err
	}
	if full := c.space.suspended.get(); full != nil && len(c.members()) > 1 { // the others go on without this node
		return result, artifact.Refuse(artifact.Unavailable, "a miss cannot be confirmed: %v", full)
	}
	deadline := time.Now().Add(missWait)
	if _, known := c.leader(); !known {
		_, since := c.leadership.current()
		deadline = since.Add(missWait)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if ctx.Err() != nil {
		return result, err
	}
	if unsure := c.Sync(ctx); unsure != nil {
		if _, known := c.leader(); known {
			return result, unsure
		}
	}
	return storeapi.Read(c.store, read)
}

// State returns all that the cluster holds for a code.
func (c *Cluster) State(ctx context.Context, code artifact.Digest) (*artifact.State, error) {
	state, err := Read(ctx, c, func(v storeapi.View) (*artifact.State, error) { return v.State(code) })
	if err == nil {
		c.reads.note(storeapi.CodeItem(code), state.Revision)
	}
	return state, err
}

// OpenObject opens the object under key. Unless strict, it may be one that has since been replaced.
func (c *Cluster) OpenObject(ctx context.Context, key storeapi.ObjectKey, strict bool) (artifact.Blob, io.ReadSeekCloser, error) {
	index := c.store.Index()
	if o := c.hot.get(key); !strict && o.current(index) { // and so this use is noted already
		return o.Blob, o.open(), nil
	}
	read := readLocal[storeapi.Object]
	if strict {
		read = Read[storeapi.Object]
	}
	for {
		var revision artifact.Revision
		object, err := read(ctx, c, func(v storeapi.View) (storeapi.Object, error) {
			revision = v.Cursor().Revision
			return v.LiveObject(key, time.Now())
		})
		if err != nil {
			return artifact.Blob{}, nil, err
		}
		content, err := c.openHot(ctx, key, object, index)
		if errors.Is(err, artifact.ErrNotFound) && ctx.Err() == nil {
			continue // replaced or deleted since it was looked up
		}
		if errors.Is(err, errLost) {
			err = artifact.Refuse(artifact.NotFound, "object %q: %v", key, err) // its writer will store it again
		}
		if err == nil {
			c.reads.note(storeapi.ObjectItem(key), revision)
		}
		return object.Blob, content, err
	}
}

// InTouch returns an error once this node has been without a leader for longer than an election.
func (c *Cluster) InTouch() error {
	if _, known := c.leader(); !known {
		if _, since := c.leadership.current(); time.Since(since) > missWait {
			return c.noLeader()
		}
	}
	return nil
}
