// Package node runs one artifactd: it puts a cluster member behind a port.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/access/certs"
	"github.com/artifactd/artifactd/internal/access/limit"
	"github.com/artifactd/artifactd/internal/cluster"
	"github.com/artifactd/artifactd/internal/cluster/datadir"
	"github.com/artifactd/artifactd/internal/cluster/membership"
	"github.com/artifactd/artifactd/internal/daemon/httpapi"
	"github.com/artifactd/artifactd/internal/daemon/remote"
	"github.com/artifactd/artifactd/internal/system/stats"
)

// drainWait is how long requests in progress may take once the node is told to stop.
const drainWait = 5 * time.Second

// hitsWait is how long the node then tries to commit the last hits that it was told of.
const hitsWait = 500 * time.Millisecond

// Config says how to run a node. An empty Address is derived from Listen.
type Config struct {
	cluster.Config
	Listen string
	Redis  string         // where to speak Redis, if anywhere
	GRPC   string         // where to serve the Remote Execution API's caches, if anywhere
	Remote *remote.Config // nil unless remote execution is allowed
	Output io.Writer      // gets the line that tells clients where the node is

	Limits               limit.Config
	AllowUnauthenticated bool // beyond loopback
}

// Run serves until ctx ends or the node cannot go on.
func Run(ctx context.Context, config Config) error {
	for {
		err := serve(ctx, &config)
		if errors.Is(err, membership.ErrRemoved) {
			return fmt.Errorf("%w; to join again, empty %s or run `artifactd rebuild` on it", err, config.Dir)
		}
		claimed, wasClaimed := errors.AsType[*membership.ClaimedError](err)
		if !wasClaimed {
			return err
		}
		config.Logger.Warn("this node has lost its disk, and joins its old cluster again", "peer", claimed.Peer)
		empty, err := datadir.Rebuild(config.Dir, claimed.Peer)
		if err != nil {
			return err
		}
		_ = os.RemoveAll(empty)
	}
}

func serve(ctx context.Context, config *Config) error {
	limiter := newLimiter(config)
	listener, err := listen(config, limiter, "--listen", config.Listen, certs.HTTP1)
	if err != nil {
		return err
	}
	defer listener.Close()
	bound := listener.Addr().(*net.TCPAddr)
	if config.Address == "" {
		config.Address = advertised(config.Listen, bound)
	}
	var lookups stats.Lookups
	member, err := cluster.Open(config.Config, &lookups)
	if err != nil {
		return err
	}
	config.Logger.Info("listening", "node", member.Health.ID(), "address", config.Address, "data", config.Dir)
	api := newAPI(config, limiter, member, &lookups)

	var runner *remote.Service
	if config.Remote != nil {
		runner = remote.New(*config.Remote, api.Service.OwnExecutor(), filepath.Join(config.Dir, "remote-cache"), api.Metrics, config.Logger)
	}

	draining, drain := context.WithCancel(ctx)
	defer drain()
	var otherPorts sync.WaitGroup
	err = serveOtherPorts(draining, &otherPorts, config, api)
	if err != nil {
		drain()
		otherPorts.Wait()
		runner.Close()
		return errors.Join(err, member.Close())
	}
	api.Remote = runner
	server := limiter.Server(httpapi.New(draining, api), access.PeerPrefix)
	server.ErrorLog = slog.NewLogLogger(config.Logger.Handler(), slog.LevelWarn)
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	fmt.Fprintf(config.Output, "export ARTIFACT_SERVER=%s\n", config.url())

	select {
	case <-ctx.Done():
		config.Logger.Info("stopping")
		member.Membership.HandOver(context.WithoutCancel(ctx))
	case <-member.Stopped():
		err = member.Err()
	case err = <-served:
	}
	drain()
	deadline, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainWait)
	defer cancel()
	if server.Shutdown(deadline) != nil {
		_ = server.Close()
	}
	otherPorts.Wait()
	flushing, stopFlushing := context.WithTimeout(deadline, hitsWait)
	defer stopFlushing()
	member.Hits.Flush(flushing)
	runner.Close()
	if ctx.Err() != nil {
		member.Tier.SaveAtStop(context.WithoutCancel(ctx))
	}
	return cmp.Or(err, member.Close())
}

// advertised returns the address at which others reach a listener.
func advertised(listen string, bound *net.TCPAddr) string {
	host, _, _ := net.SplitHostPort(listen)
	if bound.IP.IsUnspecified() {
		host, _ = os.Hostname()
	}
	return net.JoinHostPort(host, fmt.Sprint(bound.Port))
}
