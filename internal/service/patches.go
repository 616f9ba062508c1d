package service

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/chunks"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A client that is refused a patch, for any reason, sends or fetches the whole blob.

const (
	// patchMemory bounds what the patches in flight hold.
	patchMemory = 512 << 20
	// uploadMemory is reckoned for each step of an upload. The size of the lists that it will read is not known.
	uploadMemory = 16 << 20
	maxBases     = 4
)

// downloadMemory is about what the lists and buffers take for the patch of a blob.
func downloadMemory(size int64) int64 { return 1<<20 + size/256 }

// admitPatch takes memory for a patch. The caller must call release.
func (b *Backend) admitPatch(memory int64) (release func(), _ error) {
	if !b.patches.TryAcquire(memory) {
		return nil, artifact.Refuse(artifact.Unavailable, "the node is busy with other patches; use the whole blob")
	}
	return func() { b.patches.Release(memory) }, nil
}

func (b *Backend) locate(ctx context.Context, list *chunks.List) (*chunks.List, error) {
	return read(ctx, b.Reader.View, func(v storeapi.View) (*chunks.List, error) { return locateChunks(v, list), nil })
}

// LackingChunks returns a bitmap of the chunks of an encoded list that a patch must bring.
func (c CodeWriter) LackingChunks(ctx context.Context, encoded []byte) ([]byte, error) {
	release, err := c.backend.admitPatch(uploadMemory)
	if err != nil {
		return nil, err
	}
	defer release()
	list, err := chunks.Parse(encoded)
	if err == nil {
		list, err = c.backend.locate(ctx, list)
	}
	if err != nil {
		return nil, err
	}
	return list.Lacking(), nil
}

// UploadPatch is [CodeWriter.Upload] for a blob that is given as a patch. checkSize may refuse the blob's size.
func (c CodeWriter) UploadPatch(ctx context.Context, id storeapi.ID, digest artifact.Digest, body io.Reader, checkSize func(int64) error) (none artifact.Blob, _ error) {
	release, err := c.backend.admitPatch(uploadMemory)
	if err != nil {
		return none, err
	}
	defer release()
	patch, err := chunks.ReadPatch(body)
	if err != nil {
		return none, err
	}
	size := patch.List.Size()
	if err := checkSize(size); err != nil {
		return none, err
	}
	located, err := c.backend.locate(ctx, patch.List)
	if err != nil {
		return none, err
	}
	content, err := patch.Apply(located, func(source artifact.Blob) (io.ReadSeekCloser, error) {
		content, err := c.backend.sourceOpener(ctx)(source)
		return anonymousSource{content}, withoutDigest(err)
	})
	if err != nil {
		return none, err
	}
	defer content.Close()
	return c.Upload(id, digest, content, size)
}

// An anonymousSource keeps its digest out of its errors, since whoever knows a digest can read the blob.
type anonymousSource struct{ io.ReadSeekCloser }

func (s anonymousSource) Read(p []byte) (int, error) {
	n, err := s.ReadSeekCloser.Read(p)
	return n, withoutDigest(err)
}

func withoutDigest(err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return artifact.Refuse(artifact.Conflict, "a chunk that the patch leaves out cannot be read; send the whole blob")
}

// SimilarBlobs returns, for each blob in want that has any, the blobs in have that are the best bases for its patch.
func (c CodeReader) SimilarBlobs(ctx context.Context, want, have []artifact.Blob) (map[artifact.Digest][]artifact.Blob, error) {
	if max(len(want), len(have)) > chunks.MaxCompared {
		return nil, artifact.Refuse(artifact.TooLarge, "at most %d blobs can be compared with as many", chunks.MaxCompared)
	}
	return read(ctx, c.backend.Reader.View, func(v storeapi.View) (map[artifact.Digest][]artifact.Blob, error) {
		holders := map[uint64][]int{} // the first few of have, by fingerprint
		for i, blob := range have {
			for _, fingerprint := range v.ChunkSample(blob) {
				if len(holders[fingerprint]) < 2*maxBases {
					holders[fingerprint] = append(holders[fingerprint], i)
				}
			}
		}
		bases := map[artifact.Digest][]artifact.Blob{}
		for _, blob := range want {
			sample, votes := v.ChunkSample(blob), map[int]int{}
			for _, fingerprint := range sample {
				for _, i := range holders[fingerprint] {
					votes[i]++
				}
			}
			maps.DeleteFunc(votes, func(_, count int) bool { return 8*count < len(sample) })
			best := slices.SortedFunc(maps.Keys(votes), func(i, j int) int { return cmp.Or(votes[j]-votes[i], i-j) })
			delete(bases, blob.Digest) // it may be wanted twice
			for _, i := range best[:min(len(best), maxBases)] {
				bases[blob.Digest] = append(bases[blob.Digest], have[i])
			}
		}
		return bases, nil
	})
}

// WritePatch writes a blob as a patch, for a reader who has the bases. It calls begin before its first write.
func (c CodeReader) WritePatch(ctx context.Context, digest artifact.Digest, bases []artifact.Digest, begin func() io.Writer) error {
	if len(bases) > maxBases {
		return artifact.Refuse(artifact.TooLarge, "a patch has at most %d bases", maxBases)
	}
	blob, err := read(ctx, c.backend.Reader.View, func(v storeapi.View) (artifact.Blob, error) { return v.Blob(digest) })
	if err != nil {
		return err
	}
	release, err := c.backend.admitPatch(downloadMemory(blob.Size))
	if err != nil {
		return err
	}
	defer release()
	list, err := read(ctx, c.backend.Reader.View, func(v storeapi.View) (*chunks.List, error) { return planPatch(v, digest, bases) })
	if err != nil {
		return err
	}
	content, err := c.OpenDigest(ctx, digest)
	if err != nil {
		return err
	}
	defer content.Close()
	return list.WritePatch(begin(), content)
}

// planPatch returns a blob's list, with its chunks located in the bases.
func planPatch(v storeapi.View, digest artifact.Digest, bases []artifact.Digest) (*chunks.List, error) {
	var theirs []*chunks.List
	for _, base := range bases {
		if list := v.Chunks(base); list != nil {
			theirs = append(theirs, list.Within(artifact.Blob{Digest: base, Size: list.Size()}))
		}
	}
	if list := v.Chunks(digest); list != nil {
		if located := list.Locate(theirs, func(artifact.Blob) bool { return true }); located.WorthSharing() {
			return located, nil
		}
	}
	return nil, artifact.Refuse(artifact.Conflict, "blob %s is not known to share enough with the bases; fetch it whole", digest.Short())
}
