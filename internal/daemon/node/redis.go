package node

import (
	"context"

	"github.com/artifactd/artifactd/internal/cluster"
	"github.com/artifactd/artifactd/internal/daemon/httpapi"
	"github.com/artifactd/artifactd/internal/daemon/redis"
)

// serveRedis opens the Redis port, if the node has one, until ctx ends. wait returns once it is closed.
func serveRedis(ctx context.Context, config *Config, member *cluster.Cluster, doors httpapi.Doors) (wait func(), err error) {
	if config.Redis == "" {
		return func() {}, nil
	}
	listener, err := listen(config, doors.Limiter, "--redis", config.Redis)
	if err != nil {
		return nil, err
	}
	config.Logger.Info("speaking Redis", "address", listener.Addr().String())
	done := make(chan struct{})
	go func() {
		defer close(done)
		server := redis.Server{Cluster: member, Gate: doors.Gate, Limiter: doors.Limiter, Metrics: doors.Metrics, Logger: config.Logger}
		server.Serve(ctx, listener)
	}()
	return func() { <-done }, nil
}
