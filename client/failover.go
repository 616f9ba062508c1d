package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

const (
	// A request has no timeout, since a blob has no size limit. Instead, a slow
	// request is canceled if its server also stops answering /healthz.
	probeEvery = time.Second
	probeWait  = 2 * time.Second
	// stallTimeout is how long a download waits for its next bytes. A server whose disk
	// or proxy hangs still answers probes.
	stallTimeout = 30 * time.Second

	retryEvery = 50 * time.Millisecond
	maxRefusal = 16 << 20
)

// An unreachableError is a failure to hear from a server.
type unreachableError struct{ cause error }

func (e unreachableError) Error() string {
	cause := e.cause
	for errors.Unwrap(cause) != nil {
		cause = errors.Unwrap(cause)
	}
	return cause.Error()
}

func (unreachableError) Is(target error) bool { return target == artifact.Unavailable }

// failover calls try with one server after another. It moves on when a server is unreachable,
// has no quorum or is out of space, and gives up after the time set by [WithPatience].
// It does not wait for a server that calls its problem lasting.
func (c *Client) failover(ctx context.Context, try func(server string) error) error {
	c.chooseServer(ctx)
	reasons := make([]string, len(c.servers))
	patience := c.patience / 4
	var failingSince time.Time
	lasting := 0 // refusals in a row
	for tries, i := 1, int(c.preferred.Load()); ; tries, i = tries+1, (i+1)%len(c.servers) {
		began := time.Now()
		err := try(c.servers[i])
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if errors.Is(err, artifact.NoSpace) && tries < len(c.servers) { // the next one's disk may have room
			reasons[i] = c.servers[i] + ": " + err.Error()
			continue
		}
		if !errors.Is(err, artifact.Unavailable) {
			c.preferred.Store(int64(i))
			c.chosen.Store(true)
			return err
		}
		if failingSince.IsZero() { // the time that a long transfer ran before it failed does not count
			failingSince = time.Now().Add(-min(time.Since(began), probeEvery+probeWait))
		}
		reasons[i] = c.servers[i] + ": " + err.Error()
		switch refusal, _ := errors.AsType[*artifact.Refusal](err); {
		case errors.As(err, new(unreachableError)):
			lasting = 0
		case refusal != nil && refusal.Lasting:
			lasting++
		default:
			lasting, patience = 0, c.patience
		}
		if lasting == len(c.servers) || tries >= len(c.servers) && time.Since(failingSince) > patience {
			return artifact.Refuse(artifact.Unavailable, "the cluster is unavailable: %s", strings.Join(reasons, "; "))
		}
		if tries%len(c.servers) == 0 {
			select {
			case <-time.After(retryEvery):
			case <-ctx.Done():
			}
		}
	}
}

// skip makes the next call start with another server.
func (c *Client) skip(server string) {
	i := slices.Index(c.servers, server)
	c.preferred.CompareAndSwap(int64(i), int64((i+1)%len(c.servers)))
}

// A request is one HTTP request, for any server.
type request struct {
	method, path string
	id           string // makes a write safe to retry
	from         int64  // the first byte wanted
	download     bool   // [stallTimeout] applies
	body         io.Reader
	size         int64
}

// send makes one try. An answer that is not a success is an error.
func (c *Client) send(ctx context.Context, server string, r request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	probe := time.AfterFunc(probeEvery, func() { cancel(c.probeUntilTimeout(ctx, server)) })
	done := func() { probe.Stop(); cancel(nil) }

	source := &sourceReader{Reader: r.body}
	defer source.detach()
	if r.body == nil || r.size == 0 {
		r.body = nil
	} else if _, inMemory := r.body.(*bytes.Reader); !inMemory {
		r.body = source
	}
	request, err := http.NewRequestWithContext(ctx, r.method, server+c.scopesPrefix()+r.path, r.body)
	if err != nil {
		done()
		return nil, err
	}
	request.ContentLength = r.size
	c.setHeaders(request.Header, r)
	var stall stallTimer
	if r.download {
		stall = stallTimer{time.AfterFunc(c.stall, func() { cancel(errors.New("the download has stalled")) }), c.stall}
	}
	response, err := c.http.Do(request)
	stall.pause()
	if err != nil {
		done()
		if err := source.failure(r.size); err != nil {
			return nil, err
		}
		return nil, unreachableError{err}
	}
	response.Body = &responseBody{response.Body, done, stall}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		return nil, parseRefusal(server, response)
	}
	return response, nil
}

func (c *Client) setHeaders(header http.Header, r request) {
	if c.token != "" {
		header.Set("Authorization", "Bearer "+c.token)
	}
	c.nameDefaultScope(header)
	if r.id != "" {
		header.Set("Idempotency-Key", r.id)
	}
	if r.from > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", r.from))
	}
}

// probeUntilTimeout probes the server. It returns an error once a probe times out, or nil when ctx ends.
func (c *Client) probeUntilTimeout(ctx context.Context, server string) error {
	for {
		probeCtx, cancel := context.WithTimeout(ctx, probeWait)
		silent := !c.answers(probeCtx, server) && probeCtx.Err() != nil
		cancel()
		if silent { // a server that refuses connections may be finishing its requests before it stops
			return errors.New("it does not answer")
		}
		select {
		case <-time.After(probeEvery):
		case <-ctx.Done():
			return nil
		}
	}
}

func parseRefusal(server string, response *http.Response) error {
	var refusal artifact.Refusal
	if json.NewDecoder(io.LimitReader(response.Body, maxRefusal)).Decode(&refusal) == nil && refusal.Reason != "" {
		if strings.HasPrefix(refusal.Message, "there is no route ") {
			refusal.Message = explainNoRoute(server, refusal.Message)
		}
		return &refusal
	}
	if response.StatusCode >= http.StatusBadGateway && response.StatusCode <= http.StatusGatewayTimeout { // from a proxy in front of it
		return unreachableError{errors.New(response.Status)}
	}
	return fmt.Errorf("%s answered %q, which no artifactd server does", server, response.Status)
}

// A responseBody reports a broken stream as an unreachable server.
type responseBody struct {
	io.ReadCloser
	done  func()
	stall stallTimer
}

// A stallTimer runs only while the client waits for the server. The zero value never fires.
type stallTimer struct {
	timer   *time.Timer
	timeout time.Duration
}

func (s stallTimer) restart() {
	if s.timer != nil {
		s.timer.Reset(s.timeout)
	}
}

func (s stallTimer) pause() {
	if s.timer != nil {
		s.timer.Stop()
	}
}

func (b *responseBody) Read(p []byte) (int, error) {
	b.stall.restart()
	n, err := b.ReadCloser.Read(p)
	b.stall.pause()
	if err != nil && err != io.EOF {
		err = unreachableError{err}
	}
	return n, err
}

func (b *responseBody) Close() error {
	defer b.done()
	return b.ReadCloser.Close()
}

// A sourceReader wraps a request's body, to tell a read error from a network error.
// It also stops the transport from reading the body after the request has returned.
type sourceReader struct {
	io.Reader

	mu       sync.Mutex
	count    int64
	err      error
	detached bool
}

func (s *sourceReader) Read(p []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.detached {
		return 0, io.ErrClosedPipe
	}
	n, s.err = s.Reader.Read(p)
	s.count += int64(n)
	return n, s.err
}

func (s *sourceReader) detach() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.detached = true
}

func (s *sourceReader) failure(size int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil && !errors.Is(s.err, io.EOF) {
		return fmt.Errorf("reading the data to send: %w", s.err)
	}
	if size >= 0 && (s.count > size || errors.Is(s.err, io.EOF) && s.count < size) {
		return fmt.Errorf("the data to send does not have the %d bytes stated", size)
	}
	return nil
}

// exchange makes one try, and decodes the answer into out, which may be nil.
func (c *Client) exchange(ctx context.Context, server string, r request, out any) error {
	response, err := c.send(ctx, server, r)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && out != nil && json.Unmarshal(body, out) != nil {
		return fmt.Errorf("%s gave an answer that no artifactd server does", server)
	}
	return err
}

// call makes a JSON request with failover. in and out may be nil.
func (c *Client) call(ctx context.Context, method, path string, in, out any) (err error) {
	r := request{method: method, path: path}
	if method != http.MethodGet {
		r.id = newID()
	}
	var body []byte
	if in != nil {
		body, err = json.Marshal(in)
		if err != nil {
			return err
		}
	}
	return c.failover(ctx, func(server string) error {
		r.body, r.size = bytes.NewReader(body), int64(len(body))
		return c.exchange(ctx, server, r, out)
	})
}
