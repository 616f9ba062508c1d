package isolate

import (
	"context"
	"errors"
	"os"
	"time"
)

const (
	checkEvery    = 10 * time.Millisecond
	maxReplyBytes = 16 << 20
)

// A line is the pair of pipes to a child. A wait on either wakes now and then to
// check the child, which costs a short call nothing; a watching goroutine would
// cost it two thread switches.
type line struct {
	requests, replies *os.File
	check             func(ctx context.Context, elapsed time.Duration) error

	// Of the exchange in progress.
	ctx              context.Context
	began, nextCheck time.Time
	received         int
	trouble          error // what check returned
}

func (l *line) begin(ctx context.Context) {
	l.ctx, l.began, l.received = ctx, time.Now(), 0
	l.nextCheck = l.began.Add(checkEvery)
}

// patiently tries an operation on f until it does not time out, or check objects.
func (l *line) patiently(f *os.File, try func() error) error {
	for l.trouble == nil {
		if err := f.SetDeadline(l.nextCheck); err != nil {
			return err
		}
		if err := try(); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		l.trouble, l.nextCheck = l.check(l.ctx, time.Since(l.began)), time.Now().Add(checkEvery)
	}
	return l.trouble
}

func (l *line) Write(p []byte) (written int, err error) {
	err = l.patiently(l.requests, func() error {
		n, err := l.requests.Write(p[written:])
		written += n
		return err
	})
	return written, err
}

func (l *line) Read(p []byte) (n int, err error) {
	if l.received > maxReplyBytes {
		return 0, errors.New("the reply is too long")
	}
	err = l.patiently(l.replies, func() (err error) {
		n, err = l.replies.Read(p)
		return err
	})
	l.received += n
	return n, err
}
