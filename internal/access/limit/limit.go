// Package limit bounds what clients can make a node hold: connections, requests, bytes and time.
package limit

import (
	"time"

	"github.com/artifactd/artifactd/artifact"
)

const (
	// manifestsAtOnce is how many manifests of the largest size fit in memory together.
	manifestsAtOnce = 8
	// maxText bounds the HTTP headers and Redis arguments of all clients together.
	maxText    = 32 << 20
	leastGrace = time.Second
)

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

// HandshakeTimeout is how long a client has for a handshake, for a request's header, or to show its token.
func (c *Config) HandshakeTimeout() time.Duration { return min(c.Stall, 10*time.Second) }

// grace is how far a client may lag before a full node drops it for another.
func (c *Config) grace() time.Duration { return max(c.Stall/60, leastGrace) }

// A Limiter counts a node's work in progress. It is safe for concurrent use.
type Limiter struct {
	Config
	requests, uploads, streams *pool // in requests
	manifests, text, answers   *pool // in bytes
}

// New returns a limiter with nothing in progress.
func New(config Config) *Limiter {
	grace, requests, connections := config.grace(), int64(config.Requests), int64(config.Connections)
	return &Limiter{
		Config:    config,
		requests:  newPool(requests, grace),
		uploads:   newPool(requests-requests/8, grace), // leaves an eighth for reads
		streams:   newPool(connections-connections/4, grace),
		manifests: newPool(manifestsAtOnce*config.Manifest, grace),
		answers:   newPool(maxAnswers, grace),
		text:      newPool(maxText, grace),
	}
}

// Enter counts a client's request until [Limiter.Leave], which must follow even
// a refusal. The refusal is one that makes a client try another node.
func (l *Limiter) Enter(c *Client, upload bool) error {
	if upload && !l.uploads.take(c, 1) {
		return artifact.Refuse(artifact.Unavailable, "uploads take seven eighths of the node's --max-requests of %d", l.Requests)
	}
	if !l.requests.take(c, 1) {
		return l.tooManyRequests()
	}
	return nil
}

// Leave frees the slots that a client's request holds.
func (l *Limiter) Leave(c *Client) {
	for _, p := range []*pool{l.requests, l.uploads, l.streams, l.manifests} {
		p.release(c)
	}
}

func (l *Limiter) tooManyRequests() error {
	return artifact.Refuse(artifact.Unavailable, "the node has %d requests in flight, which is its --max-requests", l.Requests)
}

// CheckSize refuses a body that is too large for its load.
func (c *Config) CheckSize(load Load, size int64) error {
	flag, limit := "--max-manifest", c.Manifest
	if load == Blob {
		flag, limit = "--max-blob", c.Blob
	}
	if load == Unbounded || load == Encoded || size <= limit {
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
