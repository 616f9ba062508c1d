package testcluster

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
)

// A Meter is a TCP proxy that counts the bytes between a node and its clients.
type Meter struct {
	URL      string
	up, down counter
}

// Meter returns a proxy to the node, which ends with the test.
func (n *Node) Meter(t testing.TB) *Meter {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	m := &Meter{URL: "http://" + listener.Addr().String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", n.Address)
			if err != nil {
				_ = client.Close()
				continue
			}
			go forward(server, client, &m.up)
			go forward(client, server, &m.down)
		}
	}()
	return m
}

func forward(to, from net.Conn, count *counter) {
	_, _ = io.Copy(to, io.TeeReader(from, count))
	_ = to.Close()
}

// During returns the bytes that clients send and receive while do runs.
func (m *Meter) During(do func()) (sent, received int64) {
	sent, received = m.up.Load(), m.down.Load()
	do()
	return m.up.Load() - sent, m.down.Load() - received
}

type counter struct{ atomic.Int64 }

func (c *counter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}
