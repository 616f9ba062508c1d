// Package redis serves objects to clients that speak Redis, in RESP2 or RESP3.
//
// Failures are reported in the ways that PyTorch's Inductor survives: a
// connection stays open through an election, a read that cannot be served is a
// miss, and a write that the cluster cannot take is answered with -LOADING.
//
// The protocol is parsed here because redcon holds each command and reply
// whole, with no limit on either.
package redis

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/access/limit"
	"github.com/artifactd/artifactd/internal/daemon/metrics"
	"github.com/artifactd/artifactd/internal/service"
)

// drainWait is how long a command in progress may take once the server is told to stop.
const drainWait = 5 * time.Second

// A Server is what all connections share.
type Server struct {
	Service *service.Service
	Gate    *access.Gate
	Limiter *limit.Limiter
	Metrics *metrics.Metrics
	Logger  *slog.Logger

	warnOfTriton sync.Once
}

// Serve answers the clients of listener until ctx ends. It closes the listener,
// and returns once every connection is closed too.
func (server *Server) Serve(ctx context.Context, listener net.Listener) {
	working, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()

	var sessions sync.WaitGroup
	for id := int64(1); ; id++ {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			break
		} else if err != nil { // out of descriptors, most likely
			server.Logger.Warn("a Redis connection was not accepted", "error", err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		sessions.Go(func() {
			defer conn.Close()
			client := limit.ClientOf(conn)
			if client.OverLimit {
				_ = conn.SetDeadline(time.Now().Add(time.Second))
				_, _ = io.WriteString(conn, "-ERR max number of clients reached\r\n") // clients match these words
				return
			}
			defer context.AfterFunc(ctx, client.StopReading)()
			defer context.AfterFunc(working, func() { _ = conn.Close() })()
			s := &session{Server: server, ctx: working, tcp: client, id: id, namespace: firstNamespace}
			s.serve(conn)
		})
	}
	defer time.AfterFunc(drainWait, abort).Stop()
	sessions.Wait()
}
