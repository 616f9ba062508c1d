package service

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"path"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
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

// openForBazel is openObject with Bazel's rules: content has the digest
// in its path, and an action result is there only while all its outputs are, and can be held.
func (o ObjectReader) openForBazel(ctx context.Context, key storeapi.ObjectKey, options ReadOptions) (artifact.Blob, io.ReadSeekCloser, error) {
	p, isBazel := parseBazelPath(key)
	if isBazel && p.folder == contentFolder && p.digest == artifact.Sum(nil) { // Bazel never uploads it
		return artifact.BlobOf(nil), inMemory{bytes.NewReader(nil)}, nil
	}
	if isBazel && p.folder == actionFolder && p.prefix == "" { // its outputs are in another namespace
		if err := access.Require(ctx, artifact.RoleRead, contentFolder); err != nil {
			return artifact.Blob{}, nil, err
		}
	}
	if isBazel && p.folder == actionFolder {
		options.SizeOnly = false // its outputs are checked
	}
	blob, content, err := o.openObject(ctx, key, options)
	if err != nil || !isBazel {
		return blob, content, err
	}
	if p.folder == actionFolder {
		err = o.checkOutputs(ctx, key, p, content)
	} else if blob.Digest != p.digest { // it came in through another protocol
		err = artifact.Refuse(artifact.NotFound, "object %q does not have the digest in its name", key)
	}
	if err != nil {
		_ = content.Close()
		return blob, nil, err
	}
	return blob, content, nil
}

// findContent reports whether this replica has the blob under key, with no expiry and
// with a copy of its own. If so, that counts as a use.
func (o ObjectReader) findContent(key storeapi.ObjectKey, digest artifact.Digest) (blob artifact.Blob, has bool) {
	s := o.service
	var revision artifact.Revision
	has = storeapi.Satisfies(s.node.Store, func(v storeapi.View) bool {
		object, _ := v.Through(o.scopes).FindObject(key)
		blob, key.Scope, revision = object.Blob, object.Scope, v.Cursor().Revision
		return blob.Digest == digest && object.Expires == 0
	}) && s.node.Store.HasCopy(digest)
	if has {
		s.node.Eviction.NoteUse(storeapi.ObjectItem(key), revision)
	}
	return blob, has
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
