package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// minProgress is what a download must bring in each readStall. Otherwise a server
// that trickles would keep its readers, and those that queue behind them, waiting for ever.
const minProgress = 64 << 10

// Get opens an object from offset on. Unless length is negative, it asks for that many bytes.
func (c *Client) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	input := &s3.GetObjectInput{Bucket: &c.Bucket, Key: c.key(key)}
	if length >= 0 {
		input.Range = aws.String(fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
	} else if offset > 0 {
		input.Range = aws.String(fmt.Sprintf("bytes=%d-", offset))
	}
	w := newWatchdog(ctx, readStall)
	output, err := c.api.GetObject(w.ctx, input)
	if err != nil {
		defer w.close()
		return nil, c.explain(w, err)
	}
	w.pause()
	b := &body{client: c, watchdog: w, ReadCloser: output.Body}
	if offset > 0 && output.ContentRange == nil { // the caller would take the object for damaged
		_ = b.Close()
		return nil, c.unavailable("answered a request for a range with the whole object")
	}
	return b, nil
}

// A body counts only the time inside Read as a stall.
type body struct {
	client   *Client
	watchdog *watchdog
	io.ReadCloser

	// Since the last minProgress bytes:
	received int
	waited   time.Duration
}

func (b *body) Read(p []byte) (int, error) {
	began := time.Now()
	b.watchdog.resume(b.waited)
	n, err := b.ReadCloser.Read(p)
	b.watchdog.pause()
	b.received, b.waited = b.received+n, b.waited+time.Since(began)
	if b.received >= minProgress {
		b.received, b.waited = 0, 0
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.client.explain(b.watchdog, err)
	}
	return n, err
}

func (b *body) Close() error {
	defer b.watchdog.close()
	return b.ReadCloser.Close()
}
