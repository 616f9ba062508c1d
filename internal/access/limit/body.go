package limit

import (
	"io"
	"math"
	"net/http"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

// A body fails once it is too long or too deep, or has stalled.
type body struct {
	io.ReadCloser
	client  *Client
	config  *Config
	load    Load
	read    int64
	nesting nesting
	stall   *time.Timer
}

// newBody applies the limits to a request's body. Its timer runs only during a read.
func newBody(w http.ResponseWriter, r *http.Request, config *Config, load Load) *body {
	// A timer and not a deadline, which would replace one that the handler has set.
	stall := time.AfterFunc(math.MaxInt64, func() { _ = http.NewResponseController(w).SetReadDeadline(time.Unix(1, 0)) })
	stall.Stop()
	return &body{ReadCloser: r.Body, client: clientOf(r), config: config, load: load, stall: stall}
}

// CheckExpanded applies the limit on a request's body to the size of what that body expands to.
func CheckExpanded(r *http.Request, size int64) error {
	if b, isLimited := r.Body.(*body); isLimited {
		return b.config.CheckSize(b.load, size)
	}
	return nil
}

func (b *body) Read(p []byte) (int, error) {
	b.stall.Reset(b.config.Stall)
	n, err := b.client.Receive(b.ReadCloser, p)
	if !b.stall.Stop() {
		return 0, artifact.Refuse(artifact.Invalid, "nothing of the request arrived for %v, which is the node's --stall-timeout", b.config.Stall)
	}
	b.read += int64(n)
	if err := b.config.CheckSize(b.load, b.read); err != nil {
		return 0, err
	}
	if b.load == Document {
		b.nesting.scan(p[:n])
		if b.nesting.deepest > b.config.Nesting {
			return 0, artifact.Refuse(artifact.TooLarge, "the request's JSON is nested deeper than the node's --max-nesting of %d", b.config.Nesting)
		}
	}
	return n, err
}

// A trackedBody knows whether it was read to its end.
type trackedBody struct {
	io.ReadCloser
	ended bool
}

func (b *trackedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.ended = err == io.EOF
	return n, err
}
