package limit

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// spareConnections are accepted past the limit, so that clients who fill a
	// port do not shut out the other nodes and the probes, and are told why they are refused.
	spareConnections = 512
	// writeStep is how much of an answer a client must take within the stall timeout.
	writeStep = 256 << 10
)

// Listen limits the connections of a listener, and ends those that stop reading.
func (l *Limiter) Listen(inner net.Listener) net.Listener {
	return &listener{Listener: inner, config: l.Config}
}

type listener struct {
	net.Listener
	config Config
	open   atomic.Int64
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		raw, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		c := &conn{Conn: raw, listener: l}
		over := l.open.Add(1) - int64(l.config.Connections)
		if c.spare = over > 0; over <= spareConnections {
			return c, nil
		}
		_ = c.Close()
	}
}

type conn struct {
	net.Conn
	listener *listener
	spare    bool
	closed   sync.Once
	timed    atomic.Bool // its user has set a deadline for writes
}

func (c *conn) Close() error {
	c.closed.Do(func() { c.listener.open.Add(-1) })
	return c.Conn.Close()
}

func (c *conn) Write(p []byte) (written int, err error) {
	if c.timed.Load() {
		return c.Conn.Write(p)
	}
	for written < len(p) && err == nil {
		_ = c.Conn.SetWriteDeadline(time.Now().Add(c.listener.config.Stall)) // fails only where Write does
		var n int
		n, err = c.Conn.Write(p[written:min(written+writeStep, len(p))])
		written += n
	}
	return written, err
}

func (c *conn) SetDeadline(t time.Time) error {
	c.timed.Store(!t.IsZero())
	return c.Conn.SetDeadline(t)
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.timed.Store(!t.IsZero())
	return c.Conn.SetWriteDeadline(t)
}

// CloseWrite lets net/http deliver a refusal to a client that is still sending.
func (c *conn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}

func accepted(outer net.Conn) (*conn, bool) {
	if secure, ok := outer.(*tls.Conn); ok {
		outer = secure.NetConn()
	}
	c, ok := outer.(*conn)
	return c, ok
}

// Bare returns the connection that a [Limiter.Listen] wrapped, unless TLS lies
// over it. It is for a vectored write, which must come with its own deadline.
func Bare(outer net.Conn) net.Conn {
	if c, ok := outer.(*conn); ok {
		return c.Conn
	}
	return outer
}

// StopReading makes reads of a connection end after what it has received, or else closes it.
func StopReading(outer net.Conn) {
	if c, ok := accepted(outer); ok {
		if tcp, ok := c.Conn.(*net.TCPConn); ok && tcp.CloseRead() == nil {
			return
		}
	}
	_ = outer.Close()
}

// SpareConn reports whether a connection came when its port was full.
func SpareConn(outer net.Conn) bool {
	c, ok := accepted(outer)
	return ok && c.spare
}

type spareKey struct{}

func withConn(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, spareKey{}, SpareConn(c))
}

// spare is [SpareConn] for the connection of ctx's request.
func spare(ctx context.Context) bool { return ctx.Value(spareKey{}) == true }
