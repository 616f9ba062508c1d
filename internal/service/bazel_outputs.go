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

// An outputCheck looks for the blobs that an action result names.
type outputCheck struct {
	ctx     context.Context
	service *Service
	path    bazelPath
	result  storeapi.ObjectKey
	pending []artifact.Blob
	trees   map[artifact.Blob]bool
}

// checkOutputs refuses, as not found, a result that Bazel could not use, and
// otherwise rewinds it. It holds the result and its outputs, which Bazel may download much later.
func (s *Service) checkOutputs(ctx context.Context, key storeapi.ObjectKey, p bazelPath, result io.ReadSeeker, size int64) error {
	check := &outputCheck{ctx: ctx, service: s, path: p, result: key, trees: map[artifact.Blob]bool{}}
	err := walk(result, size, actionResult(), check.add)
	if err == nil {
		err = check.flush()
	}
	if err == nil || errors.Is(err, errMalformed) { // not Bazel's: ccache keeps its own entries here
		_, err = result.Seek(0, io.SeekStart)
	}
	return err
}

func (c *outputCheck) add(blob artifact.Blob, isTree bool) error {
	if blob == artifact.BlobOf(nil) || isTree && c.trees[blob] {
		return nil
	}
	if isTree {
		if err := c.addTree(blob); err != nil {
			return err
		}
	}
	c.pending = append(c.pending, blob)
	if len(c.pending) < statBatch {
		return nil
	}
	return c.flush()
}

func (c *outputCheck) addTree(want artifact.Blob) error {
	blob, content, err := c.service.openObject(c.ctx, c.path.content(want.Digest), false)
	if err != nil {
		return err
	}
	defer content.Close()
	if blob != want {
		return lacks(want)
	}
	c.trees[blob] = true
	err = walk(content, blob.Size, tree(), c.add)
	if errors.Is(err, errMalformed) {
		return lacks(want)
	}
	return err
}

func (c *outputCheck) flush() error {
	if len(c.pending) == 0 {
		return nil
	}
	keys := make([]storeapi.ObjectKey, len(c.pending))
	for i, blob := range c.pending {
		keys[i] = c.path.content(blob.Digest)
	}
	objects, err := c.service.statObjects(c.ctx, keys)
	for i := 0; err == nil && i < len(objects); i++ {
		if objects[i].Blob != c.pending[i] {
			err = lacks(c.pending[i])
		}
	}
	c.pending = c.pending[:0]
	if err != nil {
		return err
	}
	return c.service.node.Eviction.Hold(c.ctx, append(keys, c.result))
}

func lacks(output artifact.Blob) error {
	return artifact.Refuse(artifact.NotFound, "the action's output %s is not in the cache", output.Digest)
}
