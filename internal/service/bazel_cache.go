package service

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"io"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// bazelClient is the label of the hits and misses of a [BazelReader].
const bazelClient = "bazel"

// A BazelReader reads the cache at one path, NAMESPACE[/PREFIX], by digest and size.
// Its objects are those under ac/ and cas/ at that path.
type BazelReader struct {
	objects ObjectReader
	prefix  string // empty, or ends in a slash
}

// A BazelWriter also adds to the cache.
type BazelWriter struct {
	BazelReader
	writer ObjectWriter
}

func splitCachePath(path string) (namespace, prefix string) {
	namespace, prefix, _ = strings.Cut(path, "/")
	if prefix != "" {
		prefix += "/"
	}
	return namespace, prefix
}

// ContentKey returns the key of a blob within its namespace. No key of the cache is longer.
func (b BazelReader) ContentKey(digest artifact.Digest) string {
	var digits [2 * len(digest)]byte // on the stack, as one call may make thousands of keys
	hex.Encode(digits[:], digest[:])
	return b.prefix + contentFolder + "/" + string(digits[:])
}

func (b BazelReader) resultKey(action artifact.Digest) string {
	return b.prefix + actionFolder + "/" + action.String()
}

func (b BazelReader) checkPath() error { return b.objects.key(b.ContentKey(artifact.Digest{})).Check() }

// isEmpty reports whether blob is the one that every cache has, and that clients need not upload.
func isEmpty(blob artifact.Blob) bool { return blob.Size == 0 && blob.Digest == artifact.Sum(nil) }

// Missing returns the positions of the blobs that a client should upload, and counts a use of the others.
// It asks only this replica, since a false miss costs no more than an upload.
func (b BazelReader) Missing(blobs []artifact.Blob) (missing []int, err error) {
	node := &b.objects.service.node
	stored := make([]bool, len(blobs))
	err = node.Store.View(through(b.objects.scopes, func(v storeapi.View) error {
		revision := v.Cursor().Revision
		for i, blob := range blobs {
			key := b.objects.key(b.ContentKey(blob.Digest))
			o, found := v.FindObject(key)
			stored[i] = found && o.Blob == blob && o.Expires == 0
			if stored[i] {
				node.Eviction.NoteUse(storeapi.ObjectItem(key.In(o.Scope)), revision)
			}
		}
		return nil
	}))
	for i, blob := range blobs { // an upload is the only repair of a blob that every node has lost
		if !isEmpty(blob) && (!stored[i] || node.Store.KnownMissing(blob)) {
			missing = append(missing, i)
		}
	}
	return missing, err
}

// Has reports whether an upload of the blob would change nothing.
func (b BazelReader) Has(blob artifact.Blob) bool {
	if isEmpty(blob) {
		return true
	}
	stored, has := b.objects.findContent(b.objects.key(b.ContentKey(blob.Digest)), blob.Digest)
	return has && stored == blob
}

// OpenResult opens the result of an action, if all its outputs are there, and holds them.
func (b BazelReader) OpenResult(ctx context.Context, action artifact.Digest) (artifact.Blob, io.ReadSeekCloser, error) {
	return b.objects.Open(ctx, b.resultKey(action), ReadOptions{Bazel: true, Client: bazelClient})
}

// Open opens a blob.
func (b BazelReader) Open(ctx context.Context, want artifact.Blob) (io.ReadSeekCloser, error) {
	blob, content, err := b.objects.Open(ctx, b.ContentKey(want.Digest), ReadOptions{Bazel: true})
	if err == nil && blob != want {
		_ = content.Close()
		content, err = nil, absent(want)
	}
	b.objects.service.lookups.Read(bazelClient, err)
	return content, err
}

// ReadEach calls use for each blob in turn, with its bytes or with why they cannot be had, until use fails.
// It confirms many misses with one question to the leader.
func (b BazelReader) ReadEach(ctx context.Context, blobs []artifact.Blob, use func(blob artifact.Blob, data []byte, err error) error) error {
	for batch := range slices.Chunk(blobs, statBatch) {
		keys := make([]string, len(batch))
		for i, blob := range batch {
			keys[i] = b.ContentKey(blob.Digest)
		}
		objects, statErr := b.objects.statObjects(ctx, b.objects.keys(keys))
		for i, blob := range batch {
			var data []byte
			var err error
			if objects[i].Blob == blob || isEmpty(blob) {
				data, err = b.read(ctx, blob)
			} else {
				err = cmp.Or(statErr, absent(blob))
				b.objects.service.lookups.Read(bazelClient, err)
			}
			if err := cmp.Or(ctx.Err(), use(blob, data, err)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b BazelReader) read(ctx context.Context, blob artifact.Blob) ([]byte, error) {
	content, err := b.Open(ctx, blob)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	data := make([]byte, blob.Size)
	if _, err := io.ReadFull(content, data); err != nil {
		return nil, err
	}
	return data, nil
}

func absent(blob artifact.Blob) error {
	return artifact.Refuse(artifact.NotFound, "there is no blob %s of %d bytes", blob.Digest, blob.Size)
}

// PutResult stores the result of an action.
func (b BazelWriter) PutResult(ctx context.Context, action artifact.Digest, result []byte) error {
	_, _, err := b.writer.Put(ctx, b.resultKey(action), bytes.NewReader(result), int64(len(result)), storeapi.SetOptions{})
	return err
}

// Put stores body, which must have the blob's digest and size. It stops reading once body is too long.
func (b BazelWriter) Put(ctx context.Context, blob artifact.Blob, body io.Reader) error {
	body = &sizedReader{Reader: body, want: blob.Size}
	if isEmpty(blob) {
		_, err := io.Copy(io.Discard, body)
		return err
	}
	if !b.Has(blob) { // Put would read all of the body before it refused
		if err := b.writer.CheckLeader(); err != nil {
			return err
		}
	}
	_, _, err := b.writer.Put(ctx, b.ContentKey(blob.Digest), body, blob.Size, storeapi.SetOptions{})
	return err
}

// A sizedReader fails unless its Reader has exactly want bytes.
type sizedReader struct {
	io.Reader
	want, read int64
}

func (r *sizedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.read += int64(n)
	if r.read > r.want {
		return 0, artifact.Refuse(artifact.Invalid, "the blob has more than the %d bytes in its digest", r.want)
	}
	if err == io.EOF && r.read < r.want {
		return 0, artifact.Refuse(artifact.Invalid, "the blob has %d bytes, not the %d in its digest", r.read, r.want)
	}
	return n, err
}
