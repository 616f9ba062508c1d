package service

import (
	"context"
	"errors"
	"io"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// statBatch is how many outputs are looked up in one view of the store.
const statBatch = 1024

// A BazelKind says which message of the Remote Execution API a blob holds.
type BazelKind int

// The kinds. A file is no message, and names no other blob.
const (
	BazelFile BazelKind = iota
	BazelResult
	BazelTree
	BazelDirectory
)

// An OutputLister visits the blobs that a message names. If r does not hold a message of that kind, its error
// matches [ErrMalformed]. A node supplies it, since the protocol's types would link gRPC into every program.
type OutputLister func(r io.Reader, kind BazelKind, visit func(artifact.Blob, BazelKind) error) error

// ErrMalformed is the error of an [OutputLister] for bytes that are not the message expected.
var ErrMalformed = errors.New("it is not the protobuf message expected")

type output struct {
	artifact.Blob
	kind BazelKind
}

// An outputCheck looks for the blobs that an action result names.
type outputCheck struct {
	ctx context.Context
	ObjectReader
	path    bazelPath
	result  storeapi.ObjectKey
	pending []artifact.Blob
	unread  []output        // trees and directories
	queued  map[output]bool // those that have been in unread
}

// checkOutputs refuses, as not found, a result that Bazel could not use, and
// otherwise rewinds it. It holds the result and its outputs, which Bazel may download much later.
func (o ObjectReader) checkOutputs(ctx context.Context, key storeapi.ObjectKey, p bazelPath, result io.ReadSeeker) error {
	if o.service.node.ListOutputs == nil {
		return artifact.Refuse(artifact.NotFound, "only artifactd serves action results, since an embedded store cannot check their outputs")
	}
	check := &outputCheck{ctx: ctx, ObjectReader: o, path: p, result: key, queued: map[output]bool{}}
	err := o.service.node.ListOutputs(result, BazelResult, check.add)
	for i := 0; err == nil && i < len(check.unread); i++ {
		err = check.read(check.unread[i])
	}
	if err == nil {
		err = check.flush()
	}
	if errors.Is(err, artifact.TooLarge) {
		return artifact.Refuse(artifact.NotFound, "the action's outputs cannot be checked: %v", err)
	}
	if err == nil || errors.Is(err, ErrMalformed) { // not Bazel's: ccache keeps its own entries here
		_, err = result.Seek(0, io.SeekStart)
	}
	return err
}

func (c *outputCheck) add(blob artifact.Blob, kind BazelKind) error {
	o := output{blob, kind}
	if isEmpty(blob) || c.queued[o] {
		return nil
	}
	if kind != BazelFile {
		c.unread, c.queued[o] = append(c.unread, o), true
	}
	c.pending = append(c.pending, blob)
	if len(c.pending) < statBatch {
		return nil
	}
	return c.flush()
}

// read adds the blobs that a tree or a directory names.
func (c *outputCheck) read(want output) error {
	blob, content, err := c.openObject(c.ctx, c.path.content(want.Digest), ReadOptions{})
	if err != nil {
		return err
	}
	defer content.Close()
	if blob != want.Blob {
		return lacks(want.Blob)
	}
	err = c.service.node.ListOutputs(content, want.kind, c.add)
	if errors.Is(err, ErrMalformed) {
		return lacks(want.Blob)
	}
	return err
}

func (c *outputCheck) flush() error {
	if len(c.pending) == 0 {
		return nil
	}
	keys := make([]storeapi.ObjectKey, len(c.pending), len(c.pending)+1)
	for i, blob := range c.pending {
		keys[i] = c.path.content(blob.Digest)
	}
	objects, err := c.statObjects(c.ctx, append(keys, c.result))
	for i := 0; err == nil && i < len(keys); i++ {
		keys[i].Scope = objects[i].Scope
		if blob := c.pending[i]; objects[i].Blob != blob || !c.service.node.Blobs.Readable(blob) || c.service.isKnownLost(c.ctx, blob) {
			err = lacks(blob)
		}
	}
	c.pending = c.pending[:0]
	if err != nil {
		return err
	}
	return c.service.node.Eviction.Hold(c.ctx, append(keys, c.result.In(objects[len(keys)].Scope)))
}

func lacks(output artifact.Blob) error {
	return artifact.Refuse(artifact.NotFound, "the action's output %s is not in the cache", output.Digest)
}
