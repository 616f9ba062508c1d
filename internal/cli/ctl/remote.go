package ctl

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/workspace"
	"github.com/artifactd/artifactd/precompile"
)

// RunRemote is like Run, on a daemon of the session's cluster.
// Its times are those of whole round trips.
func (s *Session) RunRemote(ctx context.Context, call Call, opts RunOptions) (*RunReport, error) {
	began := time.Now()
	daemon := s.Store.(*client.Client)
	arg, err := s.prepareRun(ctx, call, opts)
	if err != nil {
		return nil, err
	}
	defer arg.Close()
	code, err := s.storedCode(ctx, arg, call)
	if err != nil {
		return nil, err
	}
	request := artifact.Call{
		Code: code.Hash.String(), ResolvedFrom: arg.Ref, Revision: call.Config.Revision,
		RunOnly: call.Options.RunOnly, Seed: call.Options.Seed, Profile: call.Options.Profile,
	}
	names, inputs, err := s.readInputs(code.Inputs, call, func() ([]artifact.Param, error) {
		d := s.Dispatcher(call.Config)
		defer d.Close()
		f, err := arg.Open(ctx, d)
		if err != nil {
			return nil, err
		}
		return workspace.Defaults(ctx, f)
	})
	if err != nil {
		return nil, err
	}
	request.Inputs = inputs
	if len(inputs) > len(code.Inputs) { // only then are names worth the request that they cost
		request.InputNames = names
	}
	report := new(RunReport)
	err = report.measure(began, opts.Repeat, s.Printer.Progress, func() (*precompile.Result, error) {
		sent := time.Now()
		answer, err := daemon.Run(ctx, request)
		if errors.Is(err, artifact.Miss) {
			return nil, remoteMiss{err}
		}
		if err != nil {
			return nil, err
		}
		report.Entry, request.Reuse = answer.Entry, answer.Outputs
		request.ResolvedFrom = "" // repeats stay with this code, wherever the name moves
		result := exec.Result{Outputs: answer.Outputs, ArenaBytes: answer.ArenaBytes, Profile: answer.Profile}
		return &precompile.Result{Result: result, Origin: precompile.Origin(answer.Source), Elapsed: time.Since(sent)}, nil
	})
	if err != nil {
		return nil, err
	}
	return report, report.describe(code, opts.Output)
}

// remoteMiss is a daemon's miss, with the daemon's message.
type remoteMiss struct{ error }

func (remoteMiss) Unwrap() error { return precompile.ErrMiss }

// storedCode returns a call's code, and first publishes a model file that the store lacks.
func (s *Session) storedCode(ctx context.Context, arg *workspace.CodeArg, call Call) (artifact.Code, error) {
	state, err := s.StoredState(ctx, arg.Ref, call.Config.Revision)
	switch {
	case err == nil:
		if err := s.Keys.CheckRef(arg.Ref, state); err != nil {
			return artifact.Code{}, remoteMiss{err}
		}
		return s.trustedCode(arg, state)
	case arg.File == nil:
		return artifact.Code{}, arg.Annotate(err)
	case !errors.Is(err, artifact.ErrNotFound) || call.Config.Revision != 0:
		return artifact.Code{}, err
	case call.Options.RunOnly:
		return artifact.Code{}, remoteMiss{fmt.Errorf("the cluster has no entry for %s, and the call is run-only", arg.Text)}
	}
	source, err := arg.File.Open()
	if err != nil {
		return artifact.Code{}, err
	}
	_, err = s.Store.Publish(ctx, s.Keys.SignPublication(artifact.Publication{Code: source.Code()}), source.OpenBlob)
	return source.Code(), err
}

// trustedCode returns a stored code's description if it is signed, and else that of the model file.
func (s *Session) trustedCode(arg *workspace.CodeArg, state *artifact.State) (artifact.Code, error) {
	err := s.Keys.CheckCode(&state.Code)
	if err == nil {
		return state.Code, nil
	}
	if arg.File == nil {
		return artifact.Code{}, remoteMiss{err}
	}
	source, err := arg.File.Open()
	if err != nil {
		return artifact.Code{}, err
	}
	return source.Code(), nil
}
