package limit

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

const (
	// minRate is the bytes a second at which a client keeps up.
	minRate = 1 << 10
	// freeText is how much of a request's header or arguments is not counted against [maxText].
	freeText = 8 << 10
)

var errDropped = artifact.Refuse(artifact.Unavailable, "the node is full, and dropped this request as the slowest, at under %d bytes a second", minRate)

// A Client is a connection that a [Limiter.Listen] has accepted.
//
// Its lag is the time that the node has waited for it, less the time that its
// bytes would have taken at minRate. The lag starts afresh with each request and each pause between two.
type Client struct {
	net.Conn
	Spare bool // it came when its port was full

	tcp     *net.TCPConn // Conn; not embedded, since its ReadFrom and WriteTo would bypass the limits
	limiter *Limiter
	port    *pool
	timed   atomic.Bool // its user has set a deadline for writes
	dropped atomic.Bool

	mu            sync.Mutex
	waits         [3]bool // by [wait]
	since         time.Time
	lag           time.Duration // up to since
	text, counted int64         // bytes of the request's header or arguments; those in the pool
}

// A wait is something for which the node waits on a client.
type wait int

const (
	forRequest wait = iota // to begin, and for an HTTP header to end
	forInput
	forOutput
)

// ClientOf returns the client under a connection from [Limiter.Listen], which TLS may lie over.
func ClientOf(outer net.Conn) *Client {
	if secure, ok := outer.(*tls.Conn); ok {
		outer = secure.NetConn()
	}
	return outer.(*Client)
}

func (c *Client) waiting() bool { return c.waits != [len(c.waits)]bool{} }

// note brings the lag up to date, with the bytes that have moved, and starts or ends a wait.
func (c *Client) note(w wait, on bool, moved int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if c.waiting() {
		c.lag += now.Sub(c.since)
	}
	if c.lag = max(c.lag-time.Duration(moved)*(time.Second/minRate), 0); w == forRequest {
		c.lag = 0
	}
	c.waits[w], c.since = on, now
}

func (c *Client) lagAt(now time.Time) (lag time.Duration, waiting bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lag + now.Sub(c.since), c.waiting()
}

func (c *Client) waitsFor(w wait) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.waits[w]
}

// Begin marks the start of a request.
func (c *Client) Begin() { c.note(forRequest, false, 0) }

// End marks the end of a request.
func (c *Client) End() {
	c.mu.Lock()
	counted := c.counted
	c.text, c.counted = 0, 0
	c.mu.Unlock()
	if counted > 0 {
		c.limiter.text.release(c)
	}
	c.note(forRequest, true, 0)
}

// Keep counts bytes of a request's header or arguments, which stay in memory until [Client.End].
func (c *Client) Keep(bytes int64) error {
	c.mu.Lock()
	c.text += bytes
	more := max(c.text-freeText-c.counted, 0)
	c.counted += more
	c.mu.Unlock()
	if more > 0 && !c.limiter.text.take(c, more) {
		return artifact.Refuse(artifact.Unavailable, "the node holds %d MiB of headers and arguments already", maxText>>20)
	}
	return nil
}

// Receive reads a part of a request from r, which draws on the connection.
func (c *Client) Receive(r io.Reader, p []byte) (int, error) {
	c.note(forInput, true, 0)
	n, err := r.Read(p)
	if c.note(forInput, false, int64(n)); c.dropped.Load() {
		return 0, errDropped
	}
	return n, err
}

func (c *Client) Read(p []byte) (int, error) {
	if c.dropped.Load() {
		return 0, io.EOF
	}
	if !c.waitsFor(forRequest) {
		return c.Conn.Read(p)
	}
	// What was read is counted only once more is wanted, as the last read of a header may bring much of a body.
	if err := c.Keep(0); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text += int64(n)
	return n, err
}

func (c *Client) Write(p []byte) (written int, err error) {
	err = c.send(func() (int64, error) {
		n, err := c.Conn.Write(p[written:])
		written += n
		return int64(n), err
	})
	return written, err
}

// WriteBuffers writes to a connection from [Limiter.Listen], in one system call unless TLS lies over it.
func WriteBuffers(outer net.Conn, parts net.Buffers) error {
	c, bare := outer.(*Client)
	if !bare {
		_, err := parts.WriteTo(outer)
		return err
	}
	return c.send(func() (int64, error) { return parts.WriteTo(c.Conn) })
}

// send repeats a write until it is complete, or has made no progress for the stall timeout.
// Each try is short, since a write tells of its progress only when it returns.
func (c *Client) send(writeRest func() (int64, error)) error {
	stall := c.limiter.Stall
	c.note(forOutput, true, 0)
	for progress := time.Now(); ; {
		timed := c.timed.Load()
		if !timed {
			_ = c.Conn.SetWriteDeadline(time.Now().Add(min(stall, leastGrace) / 2)) // fails only where Write does
		}
		n, err := writeRest()
		if n > 0 && err != nil {
			progress = time.Now()
		}
		again := !timed && errors.Is(err, os.ErrDeadlineExceeded) && time.Since(progress) < stall && !c.dropped.Load()
		if c.note(forOutput, again, n); !again {
			return err
		}
	}
}

// drop gives up all that the client holds. One that was sending can still be told why.
func (c *Client) drop() {
	c.dropped.Store(true)
	c.release()
	if c.waitsFor(forInput) && !c.waitsFor(forOutput) {
		c.StopReading()
	} else {
		_ = c.Conn.Close()
	}
}

func (c *Client) release() {
	c.limiter.Leave(c)
	c.limiter.text.release(c)
	c.port.release(c)
}

// StopReading makes reads end after what the connection has received, or else closes it.
func (c *Client) StopReading() {
	if c.tcp.CloseRead() != nil {
		_ = c.Conn.Close()
	}
}

// Close closes the connection and gives up all that it holds.
func (c *Client) Close() error {
	c.release()
	return c.Conn.Close()
}

// CloseWrite lets net/http deliver a refusal to a client that is still sending.
func (c *Client) CloseWrite() error { return c.tcp.CloseWrite() }

// SetDeadline implements [net.Conn]. A deadline replaces the stall timeout of writes.
func (c *Client) SetDeadline(t time.Time) error {
	c.timed.Store(!t.IsZero())
	return c.Conn.SetDeadline(t)
}

// SetWriteDeadline is like [Client.SetDeadline].
func (c *Client) SetWriteDeadline(t time.Time) error {
	c.timed.Store(!t.IsZero())
	return c.Conn.SetWriteDeadline(t)
}
