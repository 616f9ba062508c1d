// Package limit bounds what clients can make a node hold: connections, requests, bytes and time.
package limit

import (
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/artifactd/artifactd/artifact"
)

// manifestsAtOnce is how many manifests of the largest size fit in memory together.
const manifestsAtOnce = 8

// Config holds the limits that an operator can set. All are positive.
type Config struct {
	Blob         int64 // bytes of a blob or an object
	Manifest     int64 // bytes of a request that is read whole
	Decompressed int64 // bytes of the rows and blobs in a backup
	Key          int   // bytes of the key in a PUT
	Nesting      int   // of JSON
	Connections  int   // of clients, on each port
	Requests     int   // in flight, on all ports together
	Idle         time.Duration
	Stall        time.Duration // for a request or an answer to make progress
}

// Greeting is how long a client has for a handshake, for a request's header, or to show its token.
func (c *Config) Greeting() time.Duration { return min(c.Stall, 10*time.Second) }

// A Limiter counts a node's work in progress. It is safe for concurrent use.
type Limiter struct {
	Config
	requests  chan struct{}
	manifests *semaphore.Weighted // in bytes
}

// New returns a limiter with nothing in progress.
func New(config Config) *Limiter {
	return &Limiter{config, make(chan struct{}, config.Requests), semaphore.NewWeighted(manifestsAtOnce * config.Manifest)}
}

// Enter counts a request until [Limiter.Leave], or refuses it at once. The
// refusal is one that makes a client try another node.
func (l *Limiter) Enter() error {
	select {
	case l.requests <- struct{}{}:
		return nil
	default:
		return artifact.Refuse(artifact.Unavailable, "the node has %d requests in flight, which is its --max-requests", l.Requests)
	}
}

// Leave ends a request that has entered.
func (l *Limiter) Leave() { <-l.requests }

// CheckSize refuses a body that is too large for its load.
func (c *Config) CheckSize(load Load, size int64) error {
	flag, limit := "--max-manifest", c.Manifest
	if load == Blob {
		flag, limit = "--max-blob", c.Blob
	}
	if load == Unbounded || size <= limit {
		return nil
	}
	return artifact.Refuse(artifact.TooLarge, "the request is larger than the node's %s of %d bytes", flag, limit)
}

// CheckKey refuses an object's key that is too long to be written.
func (c *Config) CheckKey(key string) error {
	if len(key) > c.Key {
		return artifact.Refuse(artifact.Invalid, "the key has %d bytes, and the node's --max-key is %d", len(key), c.Key)
	}
	return nil
}
