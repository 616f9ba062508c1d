package consensus

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/failpoint"
)

const (
	// commitWait bounds one write, well before the store may refuse it as too old; see [storeapi.Period].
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

// Applied is the leader's answer to a proposal.
type Applied struct {
	storeapi.Outcome
	Index uint64 `json:"index"`
	// BlobsLackQuorum means that nothing was proposed: the holders are no quorum of the present voters.
	BlobsLackQuorum bool `json:"outvoted,omitempty"`
}

// Commit takes an encoded command through the log. holders are the members that have its files, if it has any.
func (n *Node) Commit(ctx context.Context, entry []byte, holders []string) (Applied, error) {
	var all []Applied
	var mine int
	var err error
	if _, known := n.Leader(); known && len(holders) == 0 && len(entry) <= maxShared && !failpoint.Disabled("shared-batches") {
		all, mine, err = n.sharing.do(ctx, entry)
	} else {
		all, err = n.submit(ctx, proposal{holders, [][]byte{entry}})
	}
	if err != nil {
		return Applied{}, err
	}
	return all[mine], nil
}

// submitShared takes the commands of concurrent writers to the leader, and through its log, together.
func (n *Node) submitShared(entries [][]byte) ([]Applied, error) {
	return n.submit(n.group.Ctx, proposal{entries: entries})
}

func (n *Node) submit(ctx context.Context, p proposal) ([]Applied, error) {
	ctx, cancel := context.WithTimeout(ctx, commitWait)
	defer cancel()
	all, err := n.proposeCall.AtLeader(ctx, n, p)
	if err != nil {
		return nil, err
	}
	if last := all[len(all)-1].Index; n.dir.Store.Index() < last {
		// So that a local read here sees the writes. They stand even if this node lags.
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = n.dir.Store.WaitFor(ctx, last)
	}
	return all, nil
}

// propose runs on the leader.
func (n *Node) propose(ctx context.Context, p proposal) ([]Applied, error) {
	results := make([]Applied, len(p.entries))
	from, remote := peer.Caller(ctx)
	if len(p.holders) > 0 {
		n.changing.RLock()
		defer n.changing.RUnlock()
		ctx = context.WithoutCancel(ctx) // the lock must be held until Raft has the entry or has dropped it
		voters := n.Voters()
		holding := slices.DeleteFunc(slices.Clone(voters), func(m peer.Member) bool { return !slices.Contains(p.holders, string(m.ID)) })
		if len(holding) < peer.Majority(voters) {
			return slices.Repeat([]Applied{{BlobsLackQuorum: true}}, len(results)), nil
		}
	}
	run, futures := n.current(), make([]raft.ApplyFuture, len(p.entries))
	err := run.await(ctx, func() error {
		for i, entry := range p.entries {
			if !remote {
				entry = bytes.Clone(entry) // an earlier try may still be in the log
			}
			raftcmd.Stamp(entry, n.Clock())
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
			return nil, artifact.Refuse(artifact.Unavailable, "node %s is stopping: %v", n.net.Name(), future.Response())
		}
		results[i] = Applied{Outcome: outcome, Index: future.Index()}
	}
	if remote {
		n.NotifyCommit(from.ID, results[len(results)-1].Index)
	}
	return results, nil
}

// proposeOwn commits a command of this node's as the leader.
func (n *Node) proposeOwn(command raftcmd.Command) error {
	entry, err := raftcmd.Encode(storeapi.NewID(), command, storeapi.Payload{})
	if err == nil {
		_, err = n.propose(n.group.Ctx, proposal{entries: [][]byte{entry}})
	}
	return err
}

// NotifyCommit tells a follower that index is committed as soon as it has the entry.
// Raft would leave that to the next entry, or to a timer.
func (n *Node) NotifyCommit(id raft.ServerID, index uint64) {
	run := n.current()
	term := run.CurrentTerm()
	run.transport.update(id, func(f *follower) { f.wanted, f.wantedIn = max(f.wanted, index), max(f.wantedIn, term) })
}
