// Package httpcache is what Bazel and WebDAV clients need of /cache/, beyond
// getting and putting objects.
package httpcache

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"net/http"
	"path"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/cluster"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Bazel's two folders, which may stand under any prefix.
const (
	actionFolder  = "ac"
	contentFolder = "cas"
)

// A bazelPath is PREFIX/FOLDER/DIGEST, where the prefix may be empty.
type bazelPath struct {
	prefix, folder string
	digest         artifact.Digest
}

func parseBazelPath(key storeapi.ObjectKey) (p bazelPath, ok bool) {
	dir, name := path.Split(key.String())
	p.prefix, p.folder = path.Split(strings.TrimSuffix(dir, "/"))
	if p.folder != actionFolder && p.folder != contentFolder {
		return p, false
	}
	var err error
	p.digest, err = artifact.ParseDigest(name)
	return p, err == nil
}

// content names the blob with the given digest in the same cache.
func (p bazelPath) content(digest artifact.Digest) (key storeapi.ObjectKey) {
	key.Namespace, key.Key, _ = strings.Cut(p.prefix+contentFolder+"/"+digest.String(), "/")
	return key
}

// Open is [cluster.Cluster.OpenObject] with Bazel's rules: content has the digest
// in its path, and an action result is there only while all its outputs are, and can be held.
func Open(ctx context.Context, c *cluster.Cluster, key storeapi.ObjectKey, strict bool) (artifact.Blob, io.ReadSeekCloser, error) {
	p, isBazel := parseBazelPath(key)
	if isBazel && p.folder == contentFolder && p.digest == artifact.Sum(nil) { // Bazel never uploads it
		return artifact.BlobOf(nil), empty{bytes.NewReader(nil)}, nil
	}
	if isBazel && p.folder == actionFolder && p.prefix == "" { // its outputs are in another namespace
		if err := access.Require(ctx, access.Need{Role: artifact.RoleRead, Namespace: contentFolder}); err != nil {
			return artifact.Blob{}, nil, err
		}
	}
	blob, content, err := c.OpenObject(ctx, key, strict)
	if err != nil || !isBazel {
		return blob, content, err
	}
	if p.folder == actionFolder {
		err = checkOutputs(ctx, c, key, p, content, blob.Size)
	} else if blob.Digest != p.digest { // it came in through another protocol
		err = artifact.Refuse(artifact.NotFound, "object %q does not have the digest in its name", key)
	}
	if err != nil {
		_ = content.Close()
		return blob, nil, err
	}
	return blob, content, nil
}

type empty struct{ *bytes.Reader }

func (empty) Close() error { return nil }

// ErrUnmet ends a write whose terms do not hold.
var ErrUnmet = errors.New("the request's If-Match or If-None-Match does not hold, so nothing was written")

// Put is [cluster.Cluster.PutObject] on terms, with Bazel's rule that content has the digest
// in its path. Content that is here already is not written again, and has no revision.
func Put(r *http.Request, c *cluster.Cluster, request storeapi.ID, key storeapi.ObjectKey, terms storeapi.Terms) (artifact.Blob, artifact.Revision, error) {
	p, isBazel := parseBazelPath(key)
	isContent, conditional := isBazel && p.folder == contentFolder, terms != storeapi.Terms{}
	if isContent && !conditional && c.HoldsObject(key, p.digest) {
		blob, err := measure(r.Body)
		if err == nil {
			err = p.check(blob)
		}
		return blob, 0, err
	}
	if err := c.InTouch(); err != nil { // or a build would wait for a leader at every upload
		_, _ = io.Copy(io.Discard, r.Body) // so that the client gets the answer, not a reset
		return artifact.Blob{}, 0, err
	}
	if !isContent && !conditional {
		return c.PutObject(r.Context(), request, key, r.Body, r.ContentLength)
	}
	staged, err := c.Stage(r.Body, r.ContentLength)
	if err == nil && isContent {
		err = p.check(staged.Blob)
	}
	if err != nil {
		c.Abandon(staged)
		return artifact.Blob{}, 0, err
	}
	var stored bool
	revision, err := c.WriteStaged(r.Context(), request, &raftcmd.SetObject{ObjectKey: key, Terms: terms, Blob: staged.Blob}, staged, &stored)
	if err == nil && !stored {
		err = ErrUnmet
	}
	return staged.Blob, revision, err
}

func measure(r io.Reader) (blob artifact.Blob, err error) {
	hash := sha256.New()
	blob.Size, err = io.Copy(hash, r)
	hash.Sum(blob.Digest[:0])
	return blob, err
}

func (p bazelPath) check(blob artifact.Blob) error {
	if blob.Digest != p.digest {
		return artifact.Refuse(artifact.Invalid, "the body's SHA-256 digest is %s, not the %s of its path", blob.Digest, p.digest)
	}
	return nil
}
