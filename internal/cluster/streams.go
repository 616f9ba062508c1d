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
	return conn, nil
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

func (c *Cluster) serveRaft(w http.ResponseWriter, _ *http.Request) error {
	s := c.raft().transport.streams
	raw, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	conn := s.own(raw)
	_ = conn.SetDeadline(time.Time{})
	// If this fails, so does Raft's first read.
	_, _ = conn.Write([]byte("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + raftProtocol + "\r\n" +
		versionHeader + ": " + ownVersion() + "\r\n\r\n"))
	select {
	case s.accepted <- conn:
	case <-s.ctx.Done():
	}
	return nil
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
