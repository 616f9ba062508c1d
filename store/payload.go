package store

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/disk"
	"github.com/artifactd/artifactd/store/internal/blobfile"
)

const (
	maxInline     = 32 << 10 // one blob, after compression
	payloadBudget = 2 << 20  // all the inline blobs of one change
)

// A Payload is the blobs that come with a change.
type Payload struct {
	Inline []Inline
	Upload ID              // deleted once the change has succeeded
	Files  []artifact.Blob // staged in Upload, and durable on enough replicas
}

// An Inline is a blob that is small enough to travel inside a change.
type Inline struct {
	artifact.Blob
	Stored []byte // compressed if shorter than Size
}

// PackStream reads r into a payload of one blob. size is r's length, or -1.
func (u *Uploads) PackStream(r io.Reader, size int64) (Payload, artifact.Blob, error) {
	if err := u.Room(max(size, 0)); err != nil {
		return Payload{}, artifact.Blob{}, err
	}
	if size <= blobfile.MaxPacked {
		start := bytes.NewBuffer(make([]byte, 0, max(size, 0)+bytes.MinRead))
		if _, err := start.ReadFrom(io.LimitReader(r, blobfile.MaxPacked+1)); err != nil {
			return Payload{}, artifact.Blob{}, err
		}
		if start.Len() <= blobfile.MaxPacked {
			if stored := blobfile.Pack(start.Bytes()); len(stored) <= maxInline {
				blob := artifact.BlobOf(start.Bytes())
				return Payload{Inline: []Inline{{blob, stored}}}, blob, nil
			}
			r = start
		} else {
			r = io.MultiReader(start, r)
		}
	}
	upload := NewID()
	blob, err := u.Stage(upload, artifact.Digest{}, r)
	if err != nil {
		u.Abandon(upload)
	}
	return Payload{Upload: upload, Files: []artifact.Blob{blob}}, blob, err
}

// Pack makes the payload for a publication out of an upload. If the upload
// lacks something, the refusal lists it. Blobs of which this replica has lost
// its copy count as lacking, so that publishing again restores them.
func (s *Store) Pack(upload ID, p *artifact.Publication) (Payload, error) {
	needs, err := Read(s, func(v *View) ([]need, error) { return s.needs(v, p) })
	if err != nil {
		return Payload{}, err
	}
	s.renew(upload)
	payload, budget := Payload{Upload: upload}, payloadBudget
	var missing []artifact.Blob
	for _, need := range needs {
		data, err := s.readStaged(upload, need.Blob)
		if errors.Is(err, os.ErrNotExist) || errors.Is(err, blobfile.ErrDamaged) {
			if !need.spare {
				missing = append(missing, need.Blob)
			}
			continue
		} else if err != nil {
			return Payload{}, err
		}
		stored := blobfile.Pack(data)
		if data != nil && (need.inline || !need.recorded && len(stored) <= min(maxInline, budget)) {
			payload.Inline = append(payload.Inline, Inline{need.Blob, stored})
			budget -= len(stored)
		} else {
			payload.Files = append(payload.Files, need.Blob)
		}
	}
	return payload, missingBlobs(missing)
}

// readStaged returns a staged blob's bytes, or nil if there are too many to be inline.
func (s *Store) readStaged(upload ID, blob artifact.Blob) ([]byte, error) {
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
	recorded, inline bool // for a blob whose copy is lost
	// spare is a blob of an entry that the store has with other bytes. It is
	// taken if it has been uploaded, since the change may replace that entry.
	spare bool
}

func (s *Store) needs(v *View, p *artifact.Publication) (needs []need, err error) {
	var fresh, held []artifact.Blob
	if v.hasCode(p.Code.Hash) {
		held = sourceBlobs(&p.Code)
	} else {
		fresh = sourceBlobs(&p.Code)
	}
	for i := range p.Entries {
		if entry := &p.Entries[i]; v.hasEntry(entry.ID()) {
			held = append(held, entry.Blobs()...)
		} else {
			fresh = append(fresh, entry.Blobs()...)
		}
	}
	seen := map[artifact.Digest]bool{}
	for i, blob := range slices.Concat(fresh, held) {
		if seen[blob.Digest] {
			continue
		}
		seen[blob.Digest] = true
		record, recorded := v.blob(blob.Digest)
		if recorded && record.size != blob.Size {
			return nil, wrongSize(blob, record.size)
		}
		if !recorded || !s.hasCopy(v, blob.Digest, record) {
			needs = append(needs, need{blob, recorded, record.inline(), !recorded && i >= len(fresh)})
		}
	}
	return needs, nil
}

func (s *Store) hasCopy(v *View, digest artifact.Digest, record blobRecord) bool {
	if record.inline() {
		_, err := v.inlineData(digest, record)
		return err == nil
	}
	return disk.Exists(s.blobPath(digest))
}
