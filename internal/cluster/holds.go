package cluster

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A hold goes through the log before the answer that relies on it is sent. So every
// eviction comes either before it, and the hold fails, or after it, and spares its objects,
// whichever node leads. A replica that shows a hold can rely on it however far it lags.

// holdPolicy is how long, and up to how many bytes, a cluster holds objects. The zero value means that it holds none.
type holdPolicy struct {
	Time  time.Duration `json:"time"`
	Limit int64         `json:"limit"`
}

// leadersPolicy follows the leader's holdPolicy, since it is the leader's --max-size that evicts.
type leadersPolicy struct {
	ask    call[nothing, holdPolicy]
	known  atomic.Pointer[knownPolicy]
	warned atomic.Int64 // when the limit was last logged, in Unix minutes
}

type knownPolicy struct {
	holdPolicy
	reign context.Context // in which the leader gave it
}

func (p *leadersPolicy) init(c *Cluster, holdTime time.Duration) {
	var own holdPolicy
	if size := c.config.MaxSize; size > 0 {
		own = holdPolicy{Time: holdTime, Limit: size - size/10} // the rest is for new uploads and other clients
	}
	p.known.Store(&knownPolicy{holdPolicy: own})
	p.ask = newCall(c, "hold-policy", func(context.Context, nothing) (holdPolicy, error) { return own, nil })
}

// get returns the policy of the present leader, or else of the last one that answered, or else this node's own.
func (p *leadersPolicy) get(ctx, reign context.Context) holdPolicy {
	last := p.known.Load()
	if last.reign == reign {
		return last.holdPolicy
	}
	ctx, cancel := context.WithTimeout(ctx, missWait)
	defer cancel()
	policy, err := p.ask.duringReign(ctx, reign, nothing{})
	if err != nil {
		return last.holdPolicy
	}
	p.known.Store(&knownPolicy{policy, reign})
	return policy
}

// Hold returns nil if none of the objects will be evicted for the leader's --hold-outputs.
// Otherwise its error is a miss. A cluster of version 1 holds nothing, and returns nil.
func (c *Cluster) Hold(ctx context.Context, keys []storeapi.ObjectKey) error {
	if c.Version() < storeapi.Version2 {
		return nil
	}
	reign, _ := c.leadership.current()
	policy := c.holdPolicy.get(ctx, reign)
	if policy.Time == 0 {
		return nil
	}
	until := time.Now().Add(policy.Time).UnixMilli()
	keys = c.objectsBut(keys, func(o storeapi.Object) bool { return o.HeldUntil >= until })
	if len(keys) == 0 {
		return nil
	}
	// Half as long again, so that the hits which follow need no write.
	hold := storeapi.Hold{Keys: keys, For: (policy.Time + policy.Time/2).Milliseconds(), Limit: policy.Limit}
	var held bool
	err := c.InTouch()
	if err == nil {
		err = c.write(ctx, &raftcmd.Hold{Hold: hold}, &held)
	}
	if err == nil && !held {
		err = c.whyNotHeld(keys)
	}
	if err != nil {
		return artifact.Refuse(artifact.NotFound, "the outputs cannot be held against eviction: %v", err)
	}
	return nil
}

// objectsBut leaves out the keys whose objects, on this replica, meet a condition.
func (c *Cluster) objectsBut(keys []storeapi.ObjectKey, condition func(storeapi.Object) bool) []storeapi.ObjectKey {
	rest, err := storeapi.Read(c.store, func(v storeapi.View) ([]storeapi.ObjectKey, error) {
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

func (c *Cluster) whyNotHeld(keys []storeapi.ObjectKey) error {
	if absent := c.objectsBut(keys, func(storeapi.Object) bool { return true }); len(absent) > 0 {
		return errors.New("one has just been evicted")
	}
	if now := time.Now().Unix() / 60; c.holdPolicy.warned.Swap(now) != now {
		c.logger.Warn("action results are misses because held outputs fill the store; raise --max-size or lower --hold-outputs")
	}
	return errors.New("those that are held already fill the store's --max-size")
}
