package testcluster

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A Proxy passes on HTTP connections to a loopback address, and can delay or cut them.
type Proxy struct {
	Address string
	// Filter, if set, sees each run of bytes before it is passed on. It may wait,
	// and returns false to cut the connection. first is the connection's first request.
	Filter atomic.Pointer[func(first *http.Request, answer bool, data []byte) bool]
}

// NewProxy serves a proxy for target until the test ends.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", FreeAddress(t))
	Must(t, err)
	p := &Proxy{Address: listener.Addr().String()}
	ctx := t.Context()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go p.serve(ctx, conn, target)
		}
	}()
	return p
}

func (p *Proxy) serve(ctx context.Context, near net.Conn, target string) {
	defer near.Close()
	defer context.AfterFunc(ctx, func() { _ = near.Close() })()
	var seen bytes.Buffer
	first, err := http.ReadRequest(bufio.NewReader(io.TeeReader(near, &seen)))
	if err != nil {
		return
	}
	far, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	pipe := func(to net.Conn, from io.Reader, answer bool) {
		defer to.Close()
		buffer := make([]byte, 32<<10)
		for {
			n, err := from.Read(buffer)
			if filter := p.Filter.Load(); filter != nil && !(*filter)(first, answer, buffer[:n]) {
				return
			}
			if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
				return
			}
		}
	}
	go pipe(far, io.MultiReader(&seen, near), false)
	pipe(near, far, true)
}

// A Network stands between the nodes, but not between them and their clients.
// Bytes on a cut link are held, and arrive when it heals, as with TCP.
type Network struct {
	t testing.TB

	mu  sync.Mutex
	cut map[[2]string]bool
}

// NewNetwork routes the traffic to every node added from now on through a network that can be cut.
func (c *Cluster) NewNetwork() *Network {
	c.network = &Network{t: c.t, cut: map[[2]string]bool{}}
	return c.network
}

func (w *Network) attach(n *Node) {
	proxy, to, ctx := NewProxy(w.t, n.Address), n.ID, w.t.Context()
	filter := func(first *http.Request, _ bool, _ []byte) bool {
		from, _, _ := strings.Cut(first.Header.Get("Artifactd-From"), "/")
		for w.isCut(from, to) && ctx.Err() == nil {
			time.Sleep(5 * time.Millisecond)
		}
		return true
	}
	proxy.Filter.Store(&filter)
	n.Advertise = proxy.Address
}

func (w *Network) isCut(a, b string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cut[[2]string{min(a, b), max(a, b)}]
}

// Cut partitions a node from some others.
func (w *Network) Cut(n *Node, others ...*Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, other := range others {
		w.cut[[2]string{min(n.ID, other.ID), max(n.ID, other.ID)}] = other != n
	}
}

// Heal restores every link.
func (w *Network) Heal() {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.cut)
}
