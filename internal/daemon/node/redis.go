package node

import (
	"context"

	"github.com/artifactd/artifactd/internal/daemon/httpapi"
	"github.com/artifactd/artifactd/internal/daemon/redis"
)

// serveRedis opens the Redis port, if the node has one, until ctx ends. wait returns once it is closed.
func serveRedis(ctx context.Context, config *Config, api httpapi.Config) (wait func(), err error) {
	if config.Redis == "" {
		return func() {}, nil
	}
	listener, err := listen(config, api.Limiter, "--redis", config.Redis)
	if err != nil {
		return nil, err
	}
	config.Logger.Info("speaking Redis", "address", listener.Addr().String())
	done := make(chan struct{})
	go func() {
		defer close(done)
		server := redis.Server{Service: api.Service, Gate: api.Gate, Limiter: api.Limiter, Metrics: api.Metrics, Logger: config.Logger}
		server.Serve(ctx, listener)
	}()
	return func() { <-done }, nil
}
