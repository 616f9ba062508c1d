package service

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/dustin/go-humanize"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// An ObjectWriter changes the objects of one namespace.
type ObjectWriter struct {
	ObjectReader
	backend *Backend
	actor   artifact.Actor // kept here, so that it is recorded whatever context a protocol writes with
}

// A Staged is the content of an object that is yet to be written. Its owner must call Discard.
type Staged struct {
	artifact.Blob
	payload storeapi.Payload
	blobs   Blobs // nil once a write needs the content
}

// Discard frees the content, unless a write needs it. The zero Staged has none.
func (s *Staged) Discard() {
	if s.blobs != nil && s.payload.Upload != (storeapi.ID{}) {
		s.blobs.Abandon(s.payload.Upload)
	}
}

// CheckLeader refuses at once if the cluster has had no leader for some time. Without
// it, a build would wait for an election at every upload.
func (o ObjectWriter) CheckLeader() error { return o.service.node.Replica.CheckLeader() }

// Stage takes in body, whose length is size or -1, in bounded memory.
func (o ObjectWriter) Stage(body io.Reader, size int64) (staged Staged, err error) {
	limit := o.service.node.Eviction.MaxSize()
	if err := checkFits("object", size, limit); err != nil {
		return staged, err
	}
	if err := o.checkQuota(size); err != nil {
		return staged, err
	}
	if limit > 0 {
		body = io.LimitReader(body, limit+1)
	}
	staged.blobs = o.service.node.Blobs
	staged.Blob, err = o.backend.recent.splitting(body, size, func(body io.Reader) (blob artifact.Blob, err error) {
		staged.payload, blob, err = o.service.node.Blobs.StageObject(body, size)
		return blob, err
	})
	return staged, cmp.Or(err, checkFits("object", staged.Size, limit))
}

// checkFits refuses an object that would evict everything, itself included.
func checkFits(what string, size, limit int64) error {
	if limit > 0 && size > limit {
		return artifact.Refuse(artifact.TooLarge, "the %s is larger than the store's --max-size of %s", what, humanize.IBytes(uint64(limit)))
	}
	return nil
}

// Set points a key at staged content if the conditions in options hold, and reports whether they did.
func (o ObjectWriter) Set(ctx context.Context, key string, content *Staged, options storeapi.SetOptions) (stored bool, revision artifact.Revision, err error) {
	if err := o.key(key).Check(); err != nil {
		return false, 0, err
	}
	revision, err = o.writeStaged(ctx, &raftcmd.SetObject{ObjectKey: o.key(key), SetOptions: options, Blob: content.Blob}, content, &stored)
	return stored, revision, err
}

func (o ObjectWriter) writeStaged(ctx context.Context, command raftcmd.Command, content *Staged, result any) (artifact.Revision, error) {
	revision, err := o.backend.writeWithBlobs(access.WithActor(ctx, o.actor), command, content.payload, result)
	if mayCommit(err) {
		content.blobs = nil
	}
	return revision, err
}

// ErrPrecondition ends a [ObjectWriter.Put] whose conditions do not hold.
var ErrPrecondition = errors.New("the precondition does not hold, so nothing was written")

// Put stores body, whose length is size or -1, under a key. It applies Bazel's rule that content
// has the digest in its path. Such content that is here already is not written again, and has no revision.
func (o ObjectWriter) Put(ctx context.Context, key string, body io.Reader, size int64, options storeapi.SetOptions) (artifact.Blob, artifact.Revision, error) {
	if err := o.key(key).Check(); err != nil {
		return artifact.Blob{}, 0, err
	}
	p, isBazel := parseBazelPath(o.key(key))
	isContent, conditional := isBazel && p.folder == contentFolder, options != storeapi.SetOptions{}
	if isContent && !conditional {
		if _, has := o.findContent(o.key(key), p.digest); has {
			blob, err := measure(body)
			return blob, 0, cmp.Or(err, p.check(blob))
		}
	}
	if err := o.CheckLeader(); err != nil {
		_, _ = io.Copy(io.Discard, body) // so that the client gets the answer, not a reset
		return artifact.Blob{}, 0, err
	}
	content, err := o.Stage(body, size)
	defer content.Discard()
	if err == nil && isContent {
		err = p.check(content.Blob)
	}
	if err != nil {
		return artifact.Blob{}, 0, err
	}
	if !isContent && !conditional {
		revision, err := o.writeStaged(ctx, &raftcmd.PutObject{ObjectKey: o.key(key), Blob: content.Blob}, &content, nil)
		return content.Blob, revision, err
	}
	stored, revision, err := o.Set(ctx, key, &content, options)
	if err == nil && !stored {
		err = ErrPrecondition
	}
	return content.Blob, revision, err
}

// SetTTL changes when an object expires, and reports whether it did.
func (o ObjectWriter) SetTTL(ctx context.Context, key string, ttl storeapi.TTL) (changed bool, err error) {
	_, err = o.backend.write(ctx, &raftcmd.SetTTL{ObjectKey: o.key(key), TTL: ttl}, &changed)
	return changed, err
}

// Delete removes an object, which must exist.
func (o ObjectWriter) Delete(ctx context.Context, key string) (artifact.Revision, error) {
	if err := o.key(key).Check(); err != nil {
		return 0, err
	}
	return o.backend.write(ctx, &raftcmd.DeleteObject{ObjectKey: o.key(key)}, nil)
}

// DeleteAll removes several objects at once, and counts those that there were.
func (o ObjectWriter) DeleteAll(ctx context.Context, keys []string) (deleted int64, err error) {
	_, err = o.backend.write(ctx, &raftcmd.DeleteObjects{Keys: o.keys(keys)}, &deleted)
	return deleted, err
}
