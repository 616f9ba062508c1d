// Package tasks is what the parts of a node share for their background work.
package tasks

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// A Group is the goroutines of one node.
type Group struct {
	sync.WaitGroup
	Ctx    context.Context // ends when the node must stop, with the cause
	Stop   context.CancelCauseFunc
	Logger *slog.Logger
}

// NewGroup returns a group with no goroutines yet.
func NewGroup(logger *slog.Logger) *Group {
	ctx, stop := context.WithCancelCause(context.Background())
	return &Group{Ctx: ctx, Stop: stop, Logger: logger}
}

// Sleep waits, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// A Condition is a problem that one goroutine sets and clears, and others read.
type Condition struct{ err atomic.Pointer[error] }

// Set replaces the problem. nil clears it.
func (c *Condition) Set(err error) { c.err.Store(&err) }

// Err returns the problem, or nil.
func (c *Condition) Err() error {
	if err := c.err.Load(); err != nil {
		return *err
	}
	return nil
}
