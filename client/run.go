package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/callwire"
	"github.com/artifactd/artifactd/internal/worker/binding"
)

// Run executes a call on a daemon that was started with --allow-remote. If one
// server is overloaded or does not allow it, each of the others is asked once.
//
// A call with InputNames costs one more request, which reads the code's inputs.
// The client puts the tensors in order itself, since older daemons ignore names.
func (c *Client) Run(ctx context.Context, call artifact.Call) (*artifact.Answer, error) {
	if len(call.InputNames) == 0 {
		return c.runInOrder(ctx, call)
	}
	state, err := c.Timeline(ctx, call.Code, call.Revision)
	if err != nil {
		return nil, err
	}
	if state.Code.Hash.IsZero() {
		return nil, artifact.Refuse(artifact.NotFound, "there is no code %q", call.Code)
	}
	model := state.Code.Hash
	if overrides := binding.Overrides(state.Code.Inputs, call.InputNames); len(overrides) > 0 {
		other, err := c.Timeline(ctx, binding.OverriddenHash(model, overrides).String(), call.Revision)
		if err != nil && !errors.Is(err, artifact.ErrNotFound) {
			return nil, err
		}
		if err != nil || other.Code.Hash.IsZero() {
			return nil, binding.RefuseOverrides(state.Code, overrides)
		}
		state = other
	}
	call.Inputs, err = binding.Arrange(state.Code.Inputs, call.InputNames, call.Inputs)
	if err != nil {
		return nil, artifact.Refuse(artifact.RunFailed, "%v; the code's inputs are %q", err, binding.Names(state.Code.Inputs))
	}
	call.ResolvedFrom = cmp.Or(call.ResolvedFrom, call.Code)
	call.Code, call.InputNames = state.Code.Hash.String(), nil // a name could move to a code with another order
	answer, err := c.runInOrder(ctx, call)
	if err == nil {
		answer.Code, answer.OutputNames = model, binding.Names(state.Code.Outputs)
	}
	return answer, err
}

func (c *Client) runInOrder(ctx context.Context, call artifact.Call) (answer *artifact.Answer, err error) {
	parts, size, err := callwire.Encode(&call, call.Inputs)
	if err != nil {
		return nil, err
	}
	for range c.servers {
		var asked string
		err = c.failover(ctx, func(server string) (err error) {
			body := slices.Clone(parts) // reading uses it up
			asked = server
			answer, err = c.runOn(ctx, server, request{method: http.MethodPost, path: "/v1/run", body: &body, size: size}, call.Reuse)
			return err
		})
		if !errors.Is(err, artifact.Overloaded) && !errors.Is(err, artifact.RemoteOff) {
			break
		}
		c.skip(asked)
	}
	return answer, err
}

func (c *Client) runOn(ctx context.Context, server string, r request, reuse []artifact.Tensor) (*artifact.Answer, error) {
	response, err := c.send(ctx, server, r)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer := new(artifact.Answer)
	answer.Outputs, err = callwire.Decode(response.Body, response.ContentLength, answer, func(size int64) (data []byte, _ error) {
		if len(reuse) == 0 || int64(len(reuse[0].Data)) != size {
			return make([]byte, size), nil
		}
		data, reuse = reuse[0].Data, reuse[1:]
		return data, nil
	})
	if err != nil {
		return nil, fmt.Errorf("the answer of %s: %w", server, err)
	}
	return answer, nil
}
