package cluster

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/service/admit"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const (
	// commitWait bounds one write, well inside the two minutes after which the store may refuse it as too old.
	commitWait = 30 * time.Second
	// maxShared is the largest command that shares its trip to the leader with others.
	maxShared = 64 << 10
)

// A proposal is encoded commands on their way to the leader.
type proposal struct {
	holders []string // the members that have their files; empty if they have none
	entries [][]byte
}

func (p *proposal) MarshalBinary() ([]byte, error) {
	parts := [][]byte{[]byte(strings.Join(p.holders, " ") + "\n")}
	for _, entry := range p.entries {
		parts = append(parts, protowire.AppendVarint(nil, uint64(len(entry))), entry)
	}
	return slices.Concat(parts...), nil
}

func (p *proposal) UnmarshalBinary(raw []byte) error {
	holders, raw, _ := bytes.Cut(raw, []byte("\n"))
	for p.holders = strings.Fields(string(holders)); len(raw) > 0; {
		entry, n := protowire.ConsumeBytes(raw)
		if _, _, err := raftcmd.Decode(entry); err != nil { // an entry that cannot be applied would stop every node
			return err
		}
		p.entries, raw = append(p.entries, entry), raw[n:]
	}
	if len(p.entries) == 0 {
		return errors.New("it has no command")
	}
	return nil
}

// applied is the leader's answer to a proposal.
type applied struct {
	storeapi.Outcome
	Index uint64 `json:"index"`
	// Outvoted means that nothing was proposed: the holders are no quorum of the present voters.
	Outvoted bool `json:"outvoted,omitempty"`
}

// An unproposedError ends a write that has not reached the log and never will.
type unproposedError struct{ error }

func (e unproposedError) Unwrap() error { return e.error }

// Write commits a command and decodes its value into result, which may be nil.
// A request is applied once, however often it is written.
func (c *Cluster) Write(ctx context.Context, request storeapi.ID, command raftcmd.Command, payload storeapi.Payload, result any) (artifact.Revision, error) {
	done, err := c.commit(ctx, request, command, payload)
	if err != nil {
		return 0, err
	}
	return done.Revision, done.Result(result)
}

// write is Write for the node's own commands.
func (c *Cluster) write(ctx context.Context, command raftcmd.Command, result any) error {
	_, err := c.Write(ctx, storeapi.NewID(), command, storeapi.Payload{}, result)
	return err
}

func (c *Cluster) commit(ctx context.Context, request storeapi.ID, command raftcmd.Command, payload storeapi.Payload) (done applied, err error) {
	arrived := c.peers.arrivals.period()
	if err := c.admit(command, payload); err != nil {
		return done, unproposedError{err}
	}
	if c.Version() < storeapi.Latest {
		if err := c.Require(ctx, raftcmd.Needs(command)); err != nil {
			return done, unproposedError{err}
		}
	}
	entry, err := raftcmd.Encode(request, command, payload)
	if err != nil {
		return done, err
	}
	entry = raftcmd.Sign(entry, command, access.Actor(ctx))
	if err := ctx.Err(); err != nil { // the client has gone, perhaps to another node
		return done, unproposedError{err}
	}
	for p := (proposal{}); ; {
		if p.holders, err = c.replicateDated(ctx, request, &arrived, payload); err != nil && done.Outvoted {
			return done, err // a try before the one that was outvoted may have committed
		} else if err != nil {
			return done, unproposedError{err}
		}
		entry = raftcmd.WithArrival(entry, arrived, c.Version())
		p.entries = [][]byte{entry}
		if done, err = c.commitOnce(ctx, p); err != nil || !done.Outvoted {
			return done, err
		}
		if err := c.Sync(ctx); err != nil { // to learn who the voters are
			return done, err
		}
	}
}

func (c *Cluster) commitOnce(ctx context.Context, p proposal) (applied, error) {
	var all []applied
	var mine int
	var err error
	if leader, known := c.leader(); known && leader.ID != c.self().ID && len(p.holders) == 0 && len(p.entries[0]) <= maxShared {
		all, mine, err = c.forwarding.join(ctx, p.entries[0])
	} else {
		all, err = c.submit(ctx, p)
	}
	if err != nil {
		return applied{}, err
	}
	done := all[mine]
	if c.store.Index() < done.Index {
		// So that a local read here sees the write. It stands even if this node lags.
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = c.store.WaitFor(ctx, done.Index)
	}
	return done, nil
}

// forward takes the commands of concurrent writers to the leader in one request.
func (c *Cluster) forward(entries [][]byte) ([]applied, error) {
	return c.submit(c.ctx, proposal{entries: entries})
}

func (c *Cluster) submit(ctx context.Context, p proposal) ([]applied, error) {
	ctx, cancel := context.WithTimeout(ctx, commitWait)
	defer cancel()
	return c.calls.propose.atLeader(ctx, p)
}

// propose runs on the leader.
func (c *Cluster) propose(ctx context.Context, p proposal) ([]applied, error) {
	results := make([]applied, len(p.entries))
	from, remote := caller(ctx)
	if len(p.holders) > 0 {
		c.changing.RLock()
		defer c.changing.RUnlock()
		ctx = context.WithoutCancel(ctx) // the lock must be held until Raft has the entry or has dropped it
		voters := c.voters()
		holding := slices.DeleteFunc(slices.Clone(voters), func(m member) bool { return !slices.Contains(p.holders, string(m.ID)) })
		if len(holding) < majority(voters) {
			return slices.Repeat([]applied{{Outvoted: true}}, len(results)), nil
		}
	}
	run, futures := c.raft(), make([]raft.ApplyFuture, len(p.entries))
	err := run.await(ctx, func() error {
		for i, entry := range p.entries {
			if !remote {
				entry = bytes.Clone(entry) // an earlier try may still be in the log
			}
			raftcmd.Stamp(entry, time.Now())
			futures[i] = run.Apply(entry, commitWait)
		}
		for _, future := range futures {
			if err := future.Error(); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for i, future := range futures {
		outcome, ok := future.Response().(storeapi.Outcome)
		if !ok {
			return nil, artifact.Refuse(artifact.Unavailable, "node %s is stopping: %v", c.ID(), future.Response())
		}
		results[i] = applied{Outcome: outcome, Index: future.Index()}
	}
	if remote {
		run.transport.hurry(from.ID, results[len(results)-1].Index)
	}
	return results, nil
}

// Publish applies a publication, taking the blobs that the store lacks from an
// upload on this node. If some are not there either, the refusal lists them.
func (c *Cluster) Publish(ctx context.Context, request, upload storeapi.ID, p *artifact.Publication) (artifact.Revision, error) {
	if err := admit.Publication(p); err != nil {
		return 0, err
	}
	if err := c.Sync(ctx); err != nil { // or blobs that the cluster has would seem to be lacking
		return 0, err
	}
	payload, err := c.store.Pack(upload, p)
	if err != nil {
		return 0, err
	}
	return c.Write(ctx, request, &raftcmd.Publish{Publication: *p}, payload, nil)
}

// PutObject stores the bytes of body, whose length is size or -1, under key.
func (c *Cluster) PutObject(ctx context.Context, request storeapi.ID, key storeapi.ObjectKey, body io.Reader, size int64) (artifact.Blob, artifact.Revision, error) {
	if err := key.Check(); err != nil {
		return artifact.Blob{}, 0, err
	}
	staged, err := c.Stage(body, size)
	if err != nil {
		return artifact.Blob{}, 0, err
	}
	revision, err := c.WriteStaged(ctx, request, &raftcmd.PutObject{ObjectKey: key, Blob: staged.Blob}, staged, nil)
	return staged.Blob, revision, err
}

// fits refuses an object that would evict everything, itself included.
func (c *Cluster) fits(size int64) error {
	if limit := c.config.MaxSize; limit > 0 && size > limit {
		return artifact.Refuse(artifact.TooLarge, "the object is larger than the store's --max-size of %s", humanize.IBytes(uint64(limit)))
	}
	return nil
}
