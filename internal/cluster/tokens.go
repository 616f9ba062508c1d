package cluster

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// tokenLease is how long a node trusts its copy of the tokens after it last made
// sure of it. A revocation outwaits the lease of any node that it cannot reach.
const tokenLease = 3 * time.Second

// A lease holds when the last successful Sync for tokens began.
type lease struct{ began atomic.Pointer[time.Time] }

func (l *lease) held() bool {
	began := l.began.Load()
	return began != nil && time.Since(*began) < tokenLease
}

// Token returns the token whose secret has the given digest. It never returns
// one whose revocation has been acknowledged, and so fails without a quorum.
func (c *Cluster) Token(ctx context.Context, digest artifact.Digest) (token artifact.Token, found bool, err error) {
	if c.tokenLease.held() {
		if token, found, err = c.store.Token(digest); found || err != nil {
			return token, found, err
		}
	}
	began := time.Now()
	if err := c.InTouch(); err != nil {
		return token, false, err
	}
	if err := c.Sync(ctx); err != nil {
		return token, false, err
	}
	c.tokenLease.began.Store(&began)
	return c.store.Token(digest)
}

// RevokeToken removes a token, and returns once no node accepts it.
func (c *Cluster) RevokeToken(ctx context.Context, request storeapi.ID, name string) (artifact.Revision, error) {
	revision, err := c.Write(ctx, request, &raftcmd.RevokeToken{Name: name}, storeapi.Payload{}, nil)
	if err != nil {
		return 0, err
	}
	leases, cancel := context.WithTimeout(ctx, tokenLease+tokenLease/100) // clocks may run at different rates
	defer cancel()
	failed := func(r reply[nothing]) bool { return r.err != nil }
	if c.Sync(leases) != nil || slices.ContainsFunc(c.calls.catchUp.atEach(leases, c.members(), nothing{}), failed) {
		<-leases.Done()
	}
	return revision, ctx.Err()
}

func (c *Cluster) catchUp(ctx context.Context, _ nothing) (nothing, error) {
	return nothing{}, c.Sync(ctx)
}

// Audit records something that has been done, but that is no change to the store.
func (c *Cluster) Audit(ctx context.Context, action, subject string) {
	if err := c.write(context.WithoutCancel(ctx), &raftcmd.Note{Action: action, Subject: subject}, nil); err != nil {
		c.logger.Warn("missing from the audit log", "action", action, "subject", subject, "error", err)
	}
}
