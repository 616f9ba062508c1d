package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/format/signing"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/worker/binding"
	"github.com/artifactd/artifactd/internal/worker/isolate"
	"github.com/artifactd/artifactd/precompile"
)

// A Codec translates one call of a protocol. Its methods are called in this order.
type Codec interface {
	// Decode reads the call, with up to limit bytes of tensors in memory from allocate.
	Decode(r *http.Request, limit int64, allocate func(int64) ([]byte, error)) (*artifact.Call, error)
	// Check may refuse the call once its code is known, before anything is compiled or run.
	Check(artifact.Code) error
	// Encode returns the parts of the answer's body, and sets the headers that describe them.
	Encode(http.Header, *artifact.Answer) (net.Buffers, error)
}

// An exchange is one call in progress.
type exchange struct {
	*Service
	codec  Codec
	memory *scratch
	model  string // its label in metrics, once its code is found
}

// Serve answers a call.
func (s *Service) Serve(w http.ResponseWriter, r *http.Request, codec Codec) error {
	if err := s.Enabled(); err != nil {
		return err
	}
	began, e := time.Now(), &exchange{Service: s, codec: codec}
	err := e.admit(w, r)
	s.metrics.TimeCall(e.model, err, time.Since(began))
	return err
}

// admit serves the call once it has a worker.
func (e *exchange) admit(w http.ResponseWriter, r *http.Request) error {
	if r.ContentLength > e.config.Memory {
		return artifact.Refuse(artifact.TooLarge, "the call has %d bytes, and --remote-memory is %d", r.ContentLength, e.config.Memory)
	}
	select {
	case e.admitted <- struct{}{}:
		defer func() { <-e.admitted }()
	default:
		w.Header().Set("Retry-After", "1")
		return artifact.Refuse(artifact.Overloaded, "the daemon is overloaded: %d calls are at work and %d are waiting", e.config.Workers, e.config.Queue)
	}
	// The body is read only now, so a waiting call holds no memory.
	select {
	case e.memory = <-e.workers:
		defer func() { e.workers <- e.memory.reset() }()
		return e.serve(w, r)
	case <-r.Context().Done():
		return context.Cause(r.Context())
	}
}

func (e *exchange) serve(w http.ResponseWriter, r *http.Request) error {
	// A call sees every change acknowledged before it. The quorum can confirm that
	// while the inputs arrive.
	synced := make(chan error, 1)
	go func() { synced <- e.store.Sync(r.Context()) }()

	// A stalled client must not keep a worker. Setting fails only on a closed connection.
	connection := http.NewResponseController(w)
	_ = connection.SetReadDeadline(time.Now().Add(e.config.Deadline))
	call, err := e.codec.Decode(r, e.config.Memory, e.memory.allocate)
	switch {
	case errors.Is(err, artifact.TooLarge):
		return err
	case errors.Is(err, exec.ErrMemoryLimit):
		return artifact.Refuse(artifact.TooLarge, "the call does not fit: %v", err)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return artifact.Refuse(artifact.Invalid, "the call did not arrive within the --remote-deadline of %v", e.config.Deadline)
	case err != nil:
		return artifact.Refuse(artifact.Invalid, "the call is malformed: %.1000s", err)
	}
	_ = connection.SetReadDeadline(time.Time{})
	if err := <-synced; err != nil {
		return err
	}
	answer, err := e.run(r.Context(), call)
	if err != nil {
		return classify(r.Context(), err)
	}
	parts, err := e.codec.Encode(w.Header(), answer)
	if err != nil {
		return err
	}
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	_ = connection.SetWriteDeadline(time.Now().Add(e.config.Deadline))
	w.Header().Set("Content-Length", strconv.Itoa(size))
	_, _ = parts.WriteTo(w) // the client has gone
	return nil
}

func classify(ctx context.Context, err error) error {
	reason := artifact.RunFailed
	switch _, known := errors.AsType[*artifact.Refusal](err); {
	case known || ctx.Err() != nil:
		return err
	case errors.Is(err, precompile.ErrMiss):
		reason = artifact.Miss
	case errors.Is(err, artifact.ErrNotFound):
		reason = artifact.NotFound
	case errors.Is(err, exec.ErrClosed), errors.Is(err, artifact.ErrUnavailable):
		reason = artifact.Unavailable
	}
	return artifact.Refuse(reason, "%v", err)
}

func (e *exchange) run(ctx context.Context, call *artifact.Call) (*artifact.Answer, error) {
	if err := e.checkResolved(ctx, call); err != nil {
		return nil, err
	}
	f, release, err := e.open(ctx, call)
	if err != nil {
		return nil, err
	}
	defer release()
	code := f.Code()
	model := code.Hash
	if access.Scopes(ctx).IsDefault() { // tokens of that scope can read the metrics
		e.model = modelLabel(call.Code, model)
	}
	if overrides := binding.Overrides(code.Inputs, call.InputNames); len(overrides) > 0 {
		call.Code = binding.OverriddenHash(model, overrides).String()
		f, release, err = e.open(ctx, call)
		if errors.Is(err, artifact.ErrNotFound) {
			return nil, binding.RefuseOverrides(code, overrides)
		} else if err != nil {
			return nil, err
		}
		defer release()
		code = f.Code()
	}
	if err := e.codec.Check(code); err != nil {
		return nil, err
	}
	inputs, err := binding.Arrange(code.Inputs, call.InputNames, call.Inputs)
	if err != nil {
		return nil, fmt.Errorf("%w; the code's inputs are %q", err, binding.Names(code.Inputs))
	}
	opts := precompile.RunOptions{RunOnly: call.RunOnly}
	opts.Seed, opts.Profile = call.Seed, call.Profile
	opts.Allocate = e.memory.allocate
	result, err := f.Run(isolate.WithBuffer(ctx, e.memory.buffer), inputs, opts)
	if err != nil {
		return nil, err
	}
	var names []string
	if len(code.Outputs) == len(result.Outputs) { // a Go program may publish a code that declares none
		names = binding.Names(code.Outputs)
	}
	return &artifact.Answer{
		Code: model, Entry: result.Entry.ID(), Source: string(result.Origin),
		ArenaBytes: result.ArenaBytes, Profile: result.Profile,
		Outputs: result.Outputs, OutputNames: names,
	}, nil
}

// modelLabel returns the name by which a code was called, or one form for all the ways of giving its hash.
func modelLabel(ref string, code artifact.Digest) string {
	if signing.Abbreviates(ref, code) || strings.HasPrefix(ref, storeapi.EntryPrefix) {
		return code.Short()
	}
	return ref
}
