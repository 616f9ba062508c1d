package cluster

import (
	"context"
	"sync/atomic"
	"time"
)

// holdPolicy is how long, and up to how many bytes, a cluster holds objects. The zero value means that it holds none.
type holdPolicy struct {
	Time  time.Duration `json:"time"`
	Limit int64         `json:"limit"`
}

// leadersPolicy follows the leader's holdPolicy, since it is the leader's --max-size that evicts.
type leadersPolicy struct {
	ask   call[nothing, holdPolicy]
	known atomic.Pointer[knownPolicy]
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
