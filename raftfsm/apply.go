package raftfsm

import (
	"fmt"
	"maps"
	"slices"

	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// apply runs a command, and writes its audit record in the same change.
func apply(command raftcmd.Command, tx storeapi.Tx) (any, error) {
	value, err := run(command, tx)
	if err != nil || !tx.Revised() {
		return value, err
	}
	if trail, action, subject, needed := raftcmd.Describe(command); needed {
		tx.Audit(trail, action, subject)
	}
	return value, nil
}

// run is what each command does, which for a given state must never change.
func run(command raftcmd.Command, tx storeapi.Tx) (any, error) {
	switch c := command.(type) {
	case *raftcmd.Publish:
		return nil, tx.Publish(&c.Publication)
	case *raftcmd.Reset:
		return tx.Reset(c.Code, c.All)
	case *raftcmd.Invalidate:
		return tx.Invalidate(c.Roots)
	case *raftcmd.SetStrategy:
		return nil, tx.SetStrategy(c.Code, c.Strategy)
	case *raftcmd.Claim:
		return tx.Claim(&c.Claim)

	case *raftcmd.PutObject:
		return nil, tx.PutObject(c.ObjectKey, c.Blob)
	case *raftcmd.SetObject:
		return tx.SetObject(c.ObjectKey, c.Blob, c.Terms)
	case *raftcmd.SetLife:
		return tx.SetLife(c.ObjectKey, c.Life)
	case *raftcmd.DeleteObject:
		return nil, tx.DeleteObject(c.ObjectKey)
	case *raftcmd.DeleteObjects:
		return tx.DeleteObjects(c.Keys)

	case *raftcmd.CreateToken:
		return tx.CreateToken(&c.TokenRequest)
	case *raftcmd.RevokeToken:
		return nil, tx.RevokeToken(c.Name)
	case *raftcmd.Note:
		tx.Audit(storeapi.AdminTrail, c.Action, c.Subject)
		return nil, nil

	case *raftcmd.Touch:
		for _, item := range slices.Sorted(maps.Keys(c.Reads)) {
			tx.Touch(item, c.Reads[item])
		}
		return nil, nil
	case *raftcmd.Hold:
		return tx.Hold(&c.Hold)
	case *raftcmd.EndHolds:
		tx.EndHolds()
		return nil, nil
	case *raftcmd.Evict:
		return tx.Evict(c.Limit)
	case *raftcmd.Expire:
		return tx.Expire(c.Age, 0)
	case *raftcmd.Prune:
		tx.Prune()
		return nil, nil
	case *raftcmd.Collect:
		return tx.Collect()
	case *raftcmd.Restore:
		return tx.Restore(&c.RestoreStep)
	case *raftcmd.Upgrade:
		return nil, tx.Upgrade(c.Version)
	case *raftcmd.Mark:
		return nil, nil
	}
	return nil, fmt.Errorf("nothing applies a %T", command)
}
