package service

import (
	"context"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// History lists what a name has pointed at, newest first.
func (c CodeReader) History(ctx context.Context, name string) ([]artifact.Binding, error) {
	if err := storeapi.CheckName(name); err != nil {
		return nil, err
	}
	return read(ctx, c.backend.Reader.View, func(v storeapi.View) ([]artifact.Binding, error) { return v.History(name) })
}

// Tag points a name at a stored code.
func (c CodeWriter) Tag(ctx context.Context, code artifact.Digest, name string) (move *artifact.Move, err error) {
	if err := storeapi.CheckName(name); err != nil {
		return nil, err
	}
	if code.IsZero() {
		return nil, artifact.Refuse(artifact.Invalid, "the tag names no code")
	}
	if _, err := artifact.ParseDigest(name); err == nil {
		return nil, artifact.Refuse(artifact.Invalid, "a name cannot be 64 hexadecimal digits, which always stand for a hash")
	}
	_, err = c.backend.write(ctx, &raftcmd.Tag{Name: name, Code: code}, &move)
	return move, err
}

// Untag deletes a name with its history. The code stays.
func (c CodeWriter) Untag(ctx context.Context, name string) (fallout *artifact.Fallout, err error) {
	if err := storeapi.CheckName(name); err != nil {
		return nil, err
	}
	_, err = c.backend.write(ctx, &raftcmd.Untag{Name: name}, &fallout)
	return fallout, err
}

// Rollback points a name at the code before. Unless from is zero, the name must point at that code now.
func (c CodeWriter) Rollback(ctx context.Context, name string, from artifact.Digest) (move *artifact.Move, err error) {
	if err := storeapi.CheckName(name); err != nil {
		return nil, err
	}
	_, err = c.backend.write(ctx, &raftcmd.Rollback{Name: name, From: from}, &move)
	return move, err
}

// PreviewRemoval says what removing a code would delete and invalidate.
func (c CodeReader) PreviewRemoval(ctx context.Context, code artifact.Digest) (*artifact.Removal, error) {
	return read(ctx, c.backend.Reader.View, func(v storeapi.View) (*artifact.Removal, error) { return v.Removal(code) })
}

// RemoveCode deletes a code with its names, entries and source, or only says what that would do.
func (c CodeWriter) RemoveCode(ctx context.Context, code artifact.Digest, opts artifact.RemoveOptions) (removal *artifact.Removal, err error) {
	if opts.DryRun {
		return c.PreviewRemoval(ctx, code)
	}
	_, err = c.backend.write(ctx, &raftcmd.Remove{Code: code, Force: opts.Force}, &removal)
	return removal, err
}
