package store

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/blobfile"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const (
	maxInline     = 32 << 10 // one blob, after compression
	payloadBudget = 2 << 20  // all the inline blobs of one change
)

func (u *staging) PackStream(r io.Reader, size int64) (storeapi.Payload, artifact.Blob, error) {
	if err := u.CheckSpace(max(size, 0)); err != nil {
		return storeapi.Payload{}, artifact.Blob{}, err
	}
	if size <= blobfile.MaxPacked {
		start := bytes.NewBuffer(make([]byte, 0, max(size, 0)+bytes.MinRead))
		if _, err := start.ReadFrom(io.LimitReader(r, blobfile.MaxPacked+1)); err != nil {
			return storeapi.Payload{}, artifact.Blob{}, err
		}
		if start.Len() <= blobfile.MaxPacked {
			if stored := blobfile.Pack(start.Bytes()); len(stored) <= maxInline {
				blob := artifact.BlobOf(start.Bytes())
				return storeapi.Payload{Inline: []storeapi.Inline{{Blob: blob, Stored: stored}}}, blob, nil
			}
			r = start
		} else {
			r = io.MultiReader(start, r)
		}
	}
	upload := storeapi.NewID()
	blob, err := u.Stage(upload, artifact.Digest{}, r)
	if err != nil {
		u.Abandon(upload)
	}
	return storeapi.Payload{Upload: upload, Files: []artifact.Blob{blob}}, blob, err
}

func (s *replica) Pack(upload storeapi.ID, p *artifact.Publication, scopes ...storeapi.Scope) (storeapi.Payload, error) {
	var needs []need
	err := s.view(func(v *view) (err error) {
		needs, err = s.needs(v.through(scopes), p)
		return err
	})
	if err != nil {
		return storeapi.Payload{}, err
	}
	s.touchUpload(upload)
	payload, budget := storeapi.Payload{Upload: upload}, payloadBudget
	var missing []artifact.Blob
	for _, need := range needs {
		data, err := s.readStaged(upload, need.Blob)
		if errors.Is(err, os.ErrNotExist) || errors.Is(err, blobfile.ErrDamaged) {
			if !need.optional {
				missing = append(missing, need.Blob)
			}
			continue
		} else if err != nil {
			return storeapi.Payload{}, err
		}
		stored := blobfile.Pack(data)
		if data != nil && (need.inline || !need.recorded && len(stored) <= min(maxInline, budget)) {
			payload.Inline = append(payload.Inline, storeapi.Inline{Blob: need.Blob, Stored: stored})
			budget -= len(stored)
		} else {
			payload.Files = append(payload.Files, need.Blob)
		}
	}
	return payload, missingBlobs(missing)
}

// readStaged returns a staged blob's bytes, or nil if there are too many to be inline.
func (s *replica) readStaged(upload storeapi.ID, blob artifact.Blob) ([]byte, error) {
	r, err := s.OpenStaged(upload, blob)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	if blob.Size > blobfile.MaxPacked {
		return nil, nil
	}
	return io.ReadAll(r)
}

// A need is a blob that a publication must bring.
type need struct {
	artifact.Blob
	recorded, inline bool // of its record, if it has one; this replica has then lost its copy, or the scopes do not own it
	// optional marks a blob of an entry that the store already has, built to other bytes.
	// It goes in the payload only if it was uploaded, in case the change replaces that entry.
	optional bool
}

func (s *replica) needs(v *layers, p *artifact.Publication) (needs []need, err error) {
	if err := v.checkNotRestoring(); err != nil {
		return nil, err
	}
	var added, existing []artifact.Blob
	if v.HasCode(p.Code.Hash) {
		existing = sourceBlobs(&p.Code)
	} else {
		added = sourceBlobs(&p.Code)
	}
	for i := range p.Entries {
		if entry := &p.Entries[i]; v.hasEntry(entry.ID()) {
			existing = append(existing, entry.Blobs()...)
		} else {
			added = append(added, entry.Blobs()...)
		}
	}
	seen := map[artifact.Digest]bool{}
	for i, blob := range slices.Concat(added, existing) {
		if seen[blob.Digest] {
			continue
		}
		seen[blob.Digest] = true
		record, recorded := v.blob(blob.Digest)
		if recorded && !v.owns(blob.Digest) { // the publisher must show that it has the bytes, and learns nothing before that
			needs = append(needs, need{blob, recorded, record.inline(), i >= len(added)})
			continue
		}
		if recorded && record.size != blob.Size {
			return nil, wrongSize(blob, record.size)
		}
		if !recorded || !s.hasCopy(v.view, blob.Digest, record) {
			needs = append(needs, need{blob, recorded, record.inline(), !recorded && i >= len(added)})
		}
	}
	return needs, nil
}
