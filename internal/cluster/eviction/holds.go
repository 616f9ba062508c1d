package eviction

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A hold goes through the log before the answer that relies on it is sent. So every
// eviction comes either before it, and the hold fails, or after it, and spares its objects,
// whichever node leads. A replica that shows a hold can rely on it however far it lags.

// holdPolicy is how long, and up to how many bytes, a cluster holds objects. The zero value means that it holds none.
type holdPolicy struct {
	Time  time.Duration `json:"time"`
	Limit int64         `json:"limit"` // 0 if only quotas evict
}

type knownPolicy struct {
	holdPolicy
	leaderCtx context.Context // ends when the leader that gave it is replaced
}

// leadersPolicy returns the policy of the present leader, since it is the leader's --max-size that evicts.
// Failing that, it returns the policy of the last leader that answered, or else this node's own.
func (e *Evictor) leadersPolicy(ctx context.Context) holdPolicy {
	last, leaderCtx := e.policy.Load(), e.raft.LeaderContext()
	if last.leaderCtx == leaderCtx {
		return last.holdPolicy
	}
	ctx, cancel := context.WithTimeout(ctx, peer.MissWait)
	defer cancel()
	policy, err := e.askPolicy.TryLeader(ctx, leaderCtx, e.raft, peer.None{})
	if err != nil {
		return last.holdPolicy
	}
	e.policy.Store(&knownPolicy{policy, leaderCtx})
	return policy
}

// Hold returns nil if none of the objects will be evicted for the leader's --hold-outputs.
// Otherwise its error is a miss. A cluster of version 1 holds nothing, and returns nil.
func (e *Evictor) Hold(ctx context.Context, keys []storeapi.ObjectKey) error {
	if e.store.Version() < storeapi.Version2 {
		return nil
	}
	policy := e.leadersPolicy(ctx)
	hasQuota := func(v storeapi.View) bool { return slices.ContainsFunc(keys, v.HasQuota) }
	if policy.Time == 0 || policy.Limit == 0 && !storeapi.Satisfies(e.store, hasQuota) {
		return nil
	}
	until := time.Now().Add(policy.Time).UnixMilli()
	keys = e.keysExcept(keys, func(o storeapi.Object) bool { return o.HeldUntil >= until })
	if len(keys) == 0 {
		return nil
	}
	// Half as long again, so that the hits which follow need no write.
	hold := storeapi.Hold{Keys: keys, For: (policy.Time + policy.Time/2).Milliseconds(), Limit: cmp.Or(policy.Limit, math.MaxInt64)}
	var held bool
	err := e.raft.CheckLeader()
	if err == nil {
		err = e.writer.Do(ctx, &raftcmd.Hold{Hold: hold}, &held)
	}
	if err == nil && !held {
		err = e.whyNotHeld(keys)
	}
	if err != nil {
		return artifact.Refuse(artifact.NotFound, "the outputs cannot be held against eviction: %v", err)
	}
	return nil
}

// keysExcept leaves out the keys whose objects, on this replica, meet a condition.
func (e *Evictor) keysExcept(keys []storeapi.ObjectKey, condition func(storeapi.Object) bool) []storeapi.ObjectKey {
	rest, err := storeapi.Read(e.store, func(v storeapi.View) ([]storeapi.ObjectKey, error) {
		return slices.DeleteFunc(slices.Clone(keys), func(key storeapi.ObjectKey) bool {
			o, err := v.Object(key)
			return err == nil && condition(o)
		}), nil
	})
	if err != nil {
		return keys
	}
	return rest
}

func (e *Evictor) whyNotHeld(keys []storeapi.ObjectKey) error {
	if absent := e.keysExcept(keys, func(storeapi.Object) bool { return true }); len(absent) > 0 {
		return errors.New("one has just been evicted")
	}
	if now := time.Now().Unix() / 60; e.warned.Swap(now) != now {
		e.group.Logger.Warn("action results are misses because held outputs fill the store or a quota; raise --max-size or the quota, or lower --hold-outputs")
	}
	return errors.New("those that are held already fill the store's --max-size or a quota")
}
