package peer

import (
	"bufio"
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/hashicorp/raft"
)

const raftProtocol = "artifactd-raft/1"

// Streams carries Raft over HTTP connections that were upgraded, so that it
// shares the API's port and passes the same checks as any call between peers.
type Streams struct {
	ctx      context.Context // its end closes every connection
	net      *Network
	excluded func() error // why this node may not take part in Raft, or nil
	accepted chan net.Conn
}

// NewStreams returns the streams of one run of Raft, which ends with ctx.
func NewStreams(ctx context.Context, network *Network, excluded func() error) *Streams {
	return &Streams{ctx: ctx, net: network, excluded: excluded, accepted: make(chan net.Conn)}
}

// Accept implements [raft.StreamLayer].
func (s *Streams) Accept() (net.Conn, error) {
	select {
	case conn := <-s.accepted:
		return conn, nil
	case <-s.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Close does nothing: the connections end with the context.
func (s *Streams) Close() error { return nil }

// Addr implements [raft.StreamLayer].
func (s *Streams) Addr() net.Addr { return streamAddr(s.net.Self().Target()) }

type streamAddr string

func (streamAddr) Network() string  { return "tcp" }
func (a streamAddr) String() string { return string(a) }

// Dial implements [raft.StreamLayer].
func (s *Streams) Dial(target raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	if err := s.excluded(); err != nil {
		return nil, err
	}
	remote := s.net.Locate(ParseTarget(target))
	request, err := s.net.NewRequest(s.ctx, remote, http.MethodGet, "raft", nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", raftProtocol)
	raw, err := s.net.dial(s.ctx, "tcp", remote.Address)
	if err != nil {
		return nil, err
	}
	conn := s.own(raw)
	header, err := upgrade(conn, request, timeout)
	if err == nil {
		err = s.net.CheckVersion(remote, versionIn(header))
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return fencedConn{conn, s, remote, header.Get(incarnationHeader)}, nil
}

func upgrade(conn net.Conn, request *http.Request, timeout time.Duration) (http.Header, error) {
	if err := errors.Join(conn.SetDeadline(time.Now().Add(timeout)), request.Write(conn)); err != nil {
		return nil, err
	}
	// The buffer can be dropped, since the peer says no more until it is asked.
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusSwitchingProtocols {
		return nil, refusalIn(response)
	}
	return response.Header, conn.SetDeadline(time.Time{})
}

// Serve takes a connection that a peer has dialled.
func (s *Streams) Serve(w http.ResponseWriter, r *http.Request) error {
	if err := s.excluded(); err != nil {
		return err
	}
	remote, _ := Caller(r.Context())
	raw, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	conn := s.own(raw)
	_ = conn.SetDeadline(time.Time{})
	// If this fails, so does Raft's first read.
	_, _ = conn.Write([]byte("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + raftProtocol + "\r\n" +
		versionHeader + ": " + ownVersion() + "\r\n" + incarnationHeader + ": " + s.net.own.Incarnation() + "\r\n\r\n"))
	select {
	case s.accepted <- fencedConn{conn, s, remote, r.Header.Get(incarnationHeader)}:
	case <-s.ctx.Done():
	}
	return nil
}

// A fencedConn carries nothing more once the peer's incarnation has been replaced, or while this node is excluded from Raft.
type fencedConn struct {
	net.Conn
	streams *Streams
	remote  Member
	token   string
}

func (c fencedConn) check() error {
	return errors.Join(c.streams.excluded(), c.streams.net.checkIncarnation(c.remote, c.token))
}

func (c fencedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err := c.check(); err != nil { // afterwards, since the read may have waited
		return 0, err
	}
	return n, err
}

func (c fencedConn) Write(p []byte) (int, error) {
	if err := c.check(); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

func (s *Streams) own(conn net.Conn) net.Conn {
	return ownedConn{conn, context.AfterFunc(s.ctx, func() { _ = conn.Close() })}
}

type ownedConn struct {
	net.Conn
	release func() bool
}

func (c ownedConn) Close() error {
	c.release()
	return c.Conn.Close()
}
