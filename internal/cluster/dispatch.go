package cluster

import (
	"context"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Timeline is [storeapi.View.Timeline], linearizable. Like [Cluster.State], it counts as a use of the code.
func (c *Cluster) Timeline(ctx context.Context, ref string, at artifact.Revision) (*artifact.State, error) {
	state, err := Read(ctx, c, func(v storeapi.View) (*artifact.State, error) { return v.Timeline(ref, at) })
	if err == nil && !state.Code.Hash.IsZero() {
		c.reads.note(storeapi.CodeItem(state.Code.Hash), state.Revision)
	}
	return state, err
}

// NoteUse counts as a use of codes whose entries a worker has run without reading them again.
func (c *Cluster) NoteUse(codes []artifact.Digest) {
	if len(codes) == 0 {
		return
	}
	status, _ := c.store.Status() // a store that has failed evicts nothing
	for _, code := range codes {
		c.reads.note(storeapi.CodeItem(code), status.Revision)
	}
}

// Claim asks for, renews or releases a compile lease. A claim that would change
// nothing, as a waiter's does, is answered by a read.
//
// The read uses this node's clock and a write the leader's. If they differ, the
// worst outcome is a needless write, or a takeover that comes some seconds late.
func (c *Cluster) Claim(ctx context.Context, request storeapi.ID, claim artifact.Claim) (lease artifact.Lease, err error) {
	if err := storeapi.CheckClaim(&claim); err != nil {
		return lease, err
	}
	if !claim.Renew && !claim.Release {
		writes, err := Read(ctx, c, func(v storeapi.View) (writes bool, _ error) {
			lease, writes = v.PeekClaim(&claim, time.Now())
			return writes, nil
		})
		if err != nil || !writes {
			return lease, err
		}
	}
	var written artifact.Lease
	_, err = c.Write(ctx, request, &raftcmd.Claim{Claim: claim}, storeapi.Payload{}, &written)
	return written, err
}
