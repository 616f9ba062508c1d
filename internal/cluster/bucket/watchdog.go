package bucket

import (
	"context"
	"fmt"
	"time"
)

// A request fails once it has made no progress for this long.
const (
	readStall  = 5 * time.Second
	writeStall = 20 * time.Second // a server may sync a whole part before it answers
)

// A watchdog ends its context when a request has made too little progress in a time.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	limit  time.Duration
}

func newWatchdog(ctx context.Context, limit time.Duration) *watchdog {
	w := &watchdog{limit: limit}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(limit, func() { w.cancel(fmt.Errorf("too little progress in %v", limit)) })
	return w
}

func (w *watchdog) progress() { w.timer.Reset(w.limit) }
func (w *watchdog) pause()    { w.timer.Stop() }

// resume ends a pause, for a request that has already stalled for some time.
func (w *watchdog) resume(stalled time.Duration) { w.timer.Reset(w.limit - stalled) }

func (w *watchdog) close() {
	w.pause()
	w.cancel(nil)
}

// request makes one call of the SDK under a watchdog.
func request[T any](ctx context.Context, c *Client, limit time.Duration, call func(*watchdog) (T, error)) (T, error) {
	w := newWatchdog(ctx, limit)
	defer w.close()
	output, err := call(w)
	if err != nil {
		err = c.explain(w, err)
	}
	return output, err
}
