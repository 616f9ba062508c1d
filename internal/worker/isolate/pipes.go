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

// pipes is the connection to a child. A wait on either pipe wakes periodically to
// check the child, which costs a short call nothing; a watching goroutine would
// cost it two thread switches.
type pipes struct {
	requests, replies *os.File
	check             func(ctx context.Context, elapsed time.Duration) error

	// Of the exchange in progress.
	ctx              context.Context
	began, nextCheck time.Time
	received         int
	checkErr         error // what check returned
}

func (c *pipes) begin(ctx context.Context) {
	c.ctx, c.began, c.received = ctx, time.Now(), 0
	c.nextCheck = c.began.Add(checkEvery)
}

// retry tries an operation on f until it does not time out, or check fails.
func (c *pipes) retry(f *os.File, try func() error) error {
	for c.checkErr == nil {
		if err := f.SetDeadline(c.nextCheck); err != nil {
			return err
		}
		if err := try(); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		c.checkErr, c.nextCheck = c.check(c.ctx, time.Since(c.began)), time.Now().Add(checkEvery)
	}
	return c.checkErr
}

func (c *pipes) Write(p []byte) (written int, err error) {
	err = c.retry(c.requests, func() error {
		n, err := c.requests.Write(p[written:])
		written += n
		return err
	})
	return written, err
}

func (c *pipes) Read(p []byte) (n int, err error) {
	if c.received > maxReplyBytes {
		return 0, errors.New("the reply is too long")
	}
	err = c.retry(c.replies, func() (err error) {
		n, err = c.replies.Read(p)
		return err
	})
	c.received += n
	return n, err
}
