package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

func (v *view) Checksum() string { return fmt.Sprintf("%016x", v.kv.Head().Sum) }

func (s *replica) Scrub(ctx context.Context, how storeapi.Scrub) (report artifact.Verification, err error) {
	const maxProblems = 100
	report.Problems = []string{}
	err = s.view(func(v *view) error {
		report.Revision, report.Checksum = v.Cursor().Revision, v.Checksum()
		return v.kv.Check()
	})
	if err != nil {
		return report, err
	}
	var bad []artifact.Digest
	err = s.eachBlob(func(blob artifact.Blob, _ bool) error {
		err := s.hashBlob(blob)
		if errors.Is(err, storeapi.ErrNoCopy) && how.Fetch != nil {
			if err = how.Fetch(ctx, blob); err == nil {
				report.Repaired++
			}
		}
		if errors.Is(err, artifact.ErrNotFound) { // collected since it was listed
			return nil
		}
		if err != nil && len(report.Problems) < maxProblems {
			report.Problems, bad = append(report.Problems, err.Error()), append(bad, blob.Digest)
		}
		report.Blobs++
		report.Bytes += blob.Size
		if how.Pace != nil {
			how.Pace(blob.Size)
		}
		return errors.Join(ctx.Err(), s.Err())
	})
	if err != nil || len(bad) == 0 {
		return report, err
	}
	return report, s.view(func(v *view) error {
		users := v.users(bad)
		for i, digest := range bad {
			report.Problems[i] += "; it belongs to " + cmp.Or(users[digest], "nothing")
		}
		return nil
	})
}

// users names, for each blob, an object or code that needs it.
func (v *view) users(digests []artifact.Digest) map[artifact.Digest]string {
	users := map[artifact.Digest]string{}
	note := func(user string, blobs ...artifact.Blob) {
		for _, blob := range blobs {
			if slices.Contains(digests, blob.Digest) {
				users[blob.Digest] = user
			}
		}
	}
	for key, row := range v.kv.Scan(objectsTable, nil, nil) {
		note("object "+string(key), artifact.Blob{Digest: digestAt(row)})
	}
	for key, row := range v.kv.Scan(codesTable, nil, nil) {
		code := decode[artifact.Code](row)
		note("code "+digestAt(key).Short(), sourceBlobs(&code)...)
	}
	for key, row := range v.kv.Scan(entriesTable, nil, nil) {
		record := decode[artifact.Record](row)
		note("code "+digestAt(key).Short(), record.Blobs()...)
	}
	return users
}

func (s *replica) hashBlob(blob artifact.Blob) error {
	r, err := s.OpenBlob(blob.Digest)
	if err != nil {
		return err
	}
	defer r.Close()
	if _, checked := r.(inlineReader); checked {
		return nil
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, r); err != nil {
		return err
	}
	if artifact.Digest(hash.Sum(nil)) != blob.Digest {
		return s.setAside(blob, errors.New("its bytes have another digest"), true)
	}
	return nil
}
