package session

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/onnxmeta"
)

// Metadata reads what the model says about itself. Files that differ only in this have one
// hash, so it prefers the session's own file to the store's.
func (s *Session) Metadata(ctx context.Context) (onnxmeta.Metadata, error) {
	switch file := s.arg.File; {
	case file == nil:
	case file.Content != nil:
		return onnxmeta.Read(bytes.NewReader(file.Content))
	case modified(file.Path) == s.spec.Modified:
		if f, err := os.Open(file.Path); err == nil {
			defer f.Close()
			return onnxmeta.Read(f)
		}
	}
	code, err := s.Code(ctx)
	if err != nil {
		return onnxmeta.Metadata{}, err
	}
	if code.Language != "onnx" || len(code.Source) == 0 {
		return onnxmeta.Metadata{Custom: map[string]string{}}, nil
	}
	return s.storedMetadata(ctx, code.Source[0].Blob)
}

func (s *Session) storedMetadata(ctx context.Context, blob artifact.Blob) (onnxmeta.Metadata, error) {
	r, err := s.workspace.Store.OpenBlob(ctx, blob)
	if err != nil {
		return onnxmeta.Metadata{}, fmt.Errorf("fetch the model's source: %w", err)
	}
	defer r.Close()
	sum := sha256.New()
	metadata, err := onnxmeta.Read(io.TeeReader(r, sum))
	if err == nil && artifact.Digest(sum.Sum(nil)) != blob.Digest {
		return onnxmeta.Metadata{}, fmt.Errorf("the model's source, blob %s, arrived damaged", blob.Digest.Short())
	}
	return metadata, err
}
