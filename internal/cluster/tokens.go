package cluster

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/consensus"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// tokenLease is how long a node trusts its copy of the tokens after it last made
// sure of it. A revocation outwaits the lease of any node that it cannot reach.
const tokenLease = 3 * time.Second

// Tokens looks tokens up in this node's replica, under a lease that bounds how stale it can be.
type Tokens struct {
	store   storeapi.Store
	raft    *consensus.Node
	catchUp peer.Call[peer.None, peer.None]
	synced  atomic.Pointer[time.Time] // when the last successful Sync for tokens began
}

func newTokens(net *peer.Network, store storeapi.Store, raft *consensus.Node) *Tokens {
	catchUp := func(ctx context.Context, _ peer.None) (peer.None, error) { return peer.None{}, raft.Sync(ctx) }
	return &Tokens{store: store, raft: raft, catchUp: peer.NewCall(net, "catch-up", catchUp)}
}

// Token returns the token whose secret has the given digest. It never returns
// one whose revocation has been acknowledged, and so fails without a quorum.
func (t *Tokens) Token(ctx context.Context, digest artifact.Digest) (token artifact.Token, found bool, err error) {
	if synced := t.synced.Load(); synced != nil && time.Since(*synced) < tokenLease {
		if token, found, err := t.store.Token(digest); found || err != nil {
			return token, found, err
		}
	}
	began := time.Now()
	if err := t.raft.CheckLeader(); err != nil {
		return token, false, err
	}
	if err := t.raft.Sync(ctx); err != nil {
		return token, false, err
	}
	t.synced.Store(&began)
	return t.store.Token(digest)
}

// AwaitRevocation returns once no node accepts the tokens that were revoked before the call.
func (t *Tokens) AwaitRevocation(ctx context.Context) error {
	leases, cancel := context.WithTimeout(ctx, tokenLease+tokenLease/100) // clocks may run at different rates
	defer cancel()
	failed := func(r peer.Reply[peer.None]) bool { return r.Err != nil }
	if t.raft.Sync(leases) != nil || slices.ContainsFunc(t.catchUp.AtEach(leases, t.raft.Members(), peer.None{}), failed) {
		<-leases.Done()
	}
	return ctx.Err()
}
