package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
)

func (v *view) Checksum() string { return fmt.Sprintf("%016x", v.kv.Head().Sum) }

func (s *replica) Scrub(ctx context.Context, how storeapi.Scrub) (report artifact.Verification, err error) {
	const maxProblems = 100
	report.Problems = []string{}
	var check *inlineCheck
	err = s.view(func(v *view) (err error) {
		report.Revision, report.Checksum = v.Cursor().Revision, v.Checksum()
		// checkInlineBlobs cannot pause, so a paced scrub reads each small blob in its turn instead.
		if err = v.kv.Check(ctx); err == nil && how.Pace == nil {
			check, err = v.checkInlineBlobs(ctx)
		}
		return err
	})
	if err != nil {
		return report, err
	}
	var bad []artifact.Digest
	err = s.eachListed(check.listBlob, func(listed listedBlob) error {
		blob, placed := listed.Blob, listed.placement.Good()
		if placed && !disk.Exists(s.blobPath(blob.Digest)) {
			return ctx.Err()
		}
		var err error
		if listed.isComposite {
			err = s.hashComposite(blob)
		} else if !listed.intact {
			err = s.hashBlob(blob)
		}
		if errors.Is(err, storeapi.ErrNoCopy) && s.Placement(blob.Digest).Good() { // the next read downloads it
			if os.Remove(s.damagedPath(blob.Digest)) == nil {
				report.Repaired++
			}
			err = nil
		} else if errors.Is(err, storeapi.ErrNoCopy) && how.Fetch != nil {
			err = how.Fetch(ctx, blob)
			if err == nil {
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
			report.Problems[i] += "; it belongs to " + cmp.Or(strings.Join(users[digest], ", "), "nothing")
		}
		return nil
	})
}

// users names, for each blob, some objects and codes that need it, as their own or as a source.
func (v *view) users(digests []artifact.Digest) map[artifact.Digest][]string {
	const maxUsers = 8
	users := map[artifact.Digest][]string{}
	note := func(user string, blobs ...artifact.Blob) {
		for _, blob := range blobs {
			for _, needed := range append(v.Sources(blob), blob) {
				if known := users[needed.Digest]; slices.Contains(digests, needed.Digest) && len(known) < maxUsers && !slices.Contains(known, user) {
					users[needed.Digest] = append(known, user)
				}
			}
		}
	}
	where := func(scope storeapi.Scope) string {
		if scope == storeapi.DefaultScope {
			return ""
		}
		return " in scope " + scope.Name()
	}
	for _, scope := range v.scopesWith(objectsTable) {
		for key, row := range v.in(scope).kv.Scan(objectsTable, nil, nil) {
			note("object "+string(key)+where(scope), parseObjectRecord(row).Blob)
		}
	}
	for _, scope := range v.scopesWith(codesTable) {
		for code, blobs := range v.in(scope).codeBlobs() {
			note("code "+code.Short()+where(scope), blobs...)
		}
	}
	return users
}

func (s *replica) hashBlob(blob artifact.Blob) error {
	r, err := s.openBlob(blob.Digest)
	if err != nil {
		return err
	}
	defer r.Close()
	if _, checked := r.(inlineReader); checked {
		return nil
	}
	digest, err := digestOf(r)
	if err == nil && digest != blob.Digest {
		return s.quarantine(blob, errors.New("its bytes have another digest"), true)
	}
	return err
}

// hashComposite checks that a blob's sources add up to it. A source that is lost or damaged is dealt with in its own turn.
func (s *replica) hashComposite(blob artifact.Blob) error {
	if !s.HasLocalCopy(blob.Digest) {
		return nil
	}
	r, err := s.openBlob(blob.Digest)
	if err == nil {
		defer r.Close()
		var digest artifact.Digest
		if digest, err = digestOf(r); err == nil && digest != blob.Digest {
			return fmt.Errorf("blob %s: its chunks have another digest", blob.Digest.Short())
		}
	}
	if errors.Is(err, storeapi.ErrNoCopy) {
		return nil
	}
	return err
}

func digestOf(r io.Reader) (artifact.Digest, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, r)
	return artifact.Digest(hash.Sum(nil)), err
}

// A listedBlob is a blob as [replica.eachBlob] found it.
type listedBlob struct {
	artifact.Blob
	isFile      bool
	isComposite bool
	intact      bool // it is inline, and has been checked
	placement   storeapi.Placement
}

func (v *view) listBlob(key, row []byte) listedBlob {
	record := parseBlobRecord(row)
	b := listedBlob{Blob: artifact.Blob{Digest: digestAt(key), Size: record.size}, isFile: record.isFile(), isComposite: record.isComposite()}
	if b.isFile {
		b.placement = v.placement(b.Digest)
	}
	return b
}

// listBlob also checks an inline blob, in the view that lists it, which saves a view and a look-up for each.
func (c *inlineCheck) listBlob(v *view, key, row []byte) listedBlob {
	b := v.listBlob(key, row)
	if record := parseBlobRecord(row); record.inline() {
		b.intact = v.isIntact(c, b.Digest, record)
	}
	return b
}

// eachBlob visits every blob, and holds no view while it does.
func (s *replica) eachBlob(visit func(listedBlob) error) error {
	return s.eachListed((*view).listBlob, visit)
}

func (s *replica) eachListed(list func(v *view, key, row []byte) listedBlob, visit func(listedBlob) error) error {
	const pageSize = 1024
	var blobs []listedBlob
	for from := []byte{}; from != nil; {
		blobs = blobs[:0]
		err := s.view(func(v *view) error {
			start := from
			from = nil
			for key, row := range v.kv.Scan(blobsTable, nil, start) {
				if len(blobs) == pageSize {
					from = slices.Clone(key)
					break
				}
				blobs = append(blobs, list(v, key, row))
			}
			return nil
		})
		for i := 0; err == nil && i < len(blobs); i++ {
			err = visit(blobs[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}
