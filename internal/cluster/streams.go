package cluster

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

// streams carries Raft over HTTP connections that were upgraded, so that it
// shares the API's port and passes the same checks as any call between peers.
type streams struct {
	ctx      context.Context // its end closes every connection
	cluster  *Cluster
	accepted chan net.Conn
}

func newStreams(ctx context.Context, c *Cluster) *streams {
	return &streams{ctx: ctx, cluster: c, accepted: make(chan net.Conn)}
}

func (s *streams) Accept() (net.Conn, error) {
	select {
	case conn := <-s.accepted:
		return conn, nil
	case <-s.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (s *streams) Close() error   { return nil }
func (s *streams) Addr() net.Addr { return streamAddr(s.cluster.self().target()) }

type streamAddr string

func (streamAddr) Network() string  { return "tcp" }
func (a streamAddr) String() string { return string(a) }

func (s *streams) Dial(target raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	if err := s.cluster.peers.part.check(); err != nil {
		return nil, err
	}
	peer := s.cluster.locate(parseTarget(target))
	request, err := s.cluster.newRequest(s.ctx, peer, http.MethodGet, "raft", nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", raftProtocol)
	raw, err := s.cluster.dial(s.ctx, "tcp", peer.Address)
	if err != nil {
		return nil, err
	}
	conn := s.own(raw)
	header, err := upgrade(conn, request, timeout)
	if err == nil {
		err = s.cluster.admitVersion(peer, versionIn(header))
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return fencedConn{conn, s.cluster, peer, header.Get(incarnationHeader)}, nil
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

func (c *Cluster) serveRaft(w http.ResponseWriter, r *http.Request) error {
	if err := c.peers.part.check(); err != nil {
		return err
	}
	peer, _ := caller(r.Context())
	s := c.raft().transport.streams
	raw, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	conn := s.own(raw)
	_ = conn.SetDeadline(time.Time{})
	// If this fails, so does Raft's first read.
	_, _ = conn.Write([]byte("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + raftProtocol + "\r\n" +
		versionHeader + ": " + ownVersion() + "\r\n" + incarnationHeader + ": " + c.token() + "\r\n\r\n"))
	select {
	case s.accepted <- fencedConn{conn, c, peer, r.Header.Get(incarnationHeader)}:
	case <-s.ctx.Done():
	}
	return nil
}

// A fencedConn carries nothing more once the peer's incarnation has been replaced, or while this node is barred from Raft.
type fencedConn struct {
	net.Conn
	cluster *Cluster
	peer    member
	token   string
}

func (c fencedConn) check() error {
	return errors.Join(c.cluster.peers.part.check(), c.cluster.admitIncarnation(c.peer, c.token))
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

func (s *streams) own(conn net.Conn) net.Conn {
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
