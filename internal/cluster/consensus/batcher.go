package consensus

import (
	"context"
	"sync"
)

const maxBatchCalls = 256

// A batcher runs one batch at a time, for all the callers that came while the last was running.
// No caller gets the result of a batch that began before its call.
type batcher[In, Out any] struct {
	run func([]In) (Out, error)

	mu      sync.Mutex
	waiting []*batch[In, Out]
	running bool
}

type batch[In, Out any] struct {
	ins  []In
	done chan struct{}
	out  Out
	err  error
}

// do returns the result of a batch, and the place of in among its inputs.
func (b *batcher[In, Out]) do(ctx context.Context, in In) (out Out, place int, err error) {
	b.mu.Lock()
	if n := len(b.waiting); n == 0 || len(b.waiting[n-1].ins) == maxBatchCalls {
		b.waiting = append(b.waiting, &batch[In, Out]{done: make(chan struct{})})
	}
	mine := b.waiting[len(b.waiting)-1]
	place, mine.ins = len(mine.ins), append(mine.ins, in)
	if !b.running {
		b.running = true
		go b.drain()
	}
	b.mu.Unlock()
	select {
	case <-mine.done:
		return mine.out, place, mine.err
	case <-ctx.Done():
		return out, place, ctx.Err()
	}
}

func (b *batcher[In, Out]) drain() {
	for {
		b.mu.Lock()
		b.running = len(b.waiting) > 0
		if !b.running {
			b.mu.Unlock()
			return
		}
		current := b.waiting[0]
		b.waiting[0], b.waiting = nil, b.waiting[1:]
		b.mu.Unlock()
		current.out, current.err = b.run(current.ins)
		close(current.done)
	}
}
