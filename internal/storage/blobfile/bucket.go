package blobfile

import (
	"crypto/sha256"
	"fmt"
	"io"

	"github.com/artifactd/artifactd/artifact"
)

// In a bucket a blob is a header, and then its chunks as they are in a file. The header is the
// file's index, followed by the SHA-256 of each stored chunk. So whoever knows the header's
// SHA-256 can check any chunk on its own, against deliberate changes too.

// HeaderSize returns the length of a blob's header in a bucket.
func HeaderSize(blob artifact.Blob) int64 { return chunkCount(blob.Size) * (indexSize + sha256.Size) }

// A Header describes the chunks of a blob in a bucket.
type Header struct {
	blob    artifact.Blob
	index   []byte
	sums    []byte
	offsets []int64
}

// ParseHeader reads the HeaderSize bytes of a header, which must have the given digest.
func ParseHeader(raw []byte, blob artifact.Blob, digest artifact.Digest) (*Header, error) {
	if artifact.Sum(raw) != digest || int64(len(raw)) != HeaderSize(blob) {
		return nil, fmt.Errorf("%w: its header has another digest", ErrDamaged)
	}
	split := chunkCount(blob.Size) * indexSize
	index := raw[:split:split]
	return &Header{blob: blob, index: index, sums: raw[split:], offsets: offsetsOf(index)}, nil
}

// Chunks returns the number of chunks.
func (h *Header) Chunks() int { return len(h.offsets) - 1 }

// Offset returns where chunk i starts in a file, which is also how far it lies behind the header.
// For i equal to the number of chunks, it is where they end.
func (h *Header) Offset(i int) int64 { return h.offsets[i] }

// Check refuses stored bytes that are not those of chunk i.
func (h *Header) Check(i int, stored []byte) error {
	if artifact.Sum(stored) != artifact.Digest(h.sums[i*sha256.Size:]) {
		return fmt.Errorf("%w: chunk %d has another digest", ErrDamaged, i)
	}
	return nil
}

// Tail returns what follows the chunks in a file.
func (h *Header) Tail() []byte { return appendFooter(h.index, h.blob) }

// A Source gives a blob's stored chunks, at their offsets in a file, as they arrive.
type Source interface {
	io.ReaderAt
	io.Closer
	// Await returns once chunk i can be read.
	Await(i int) error
}

// NewReader reads the blob from a source, and closes that when it is closed.
func (h *Header) NewReader(source Source) *Reader {
	return &Reader{source: source, size: h.blob.Size, index: h.index, offsets: h.offsets, loaded: -1}
}

// ForBucket returns the blob as it is kept in a bucket, and the digest of its header.
// The content can be read until r is closed.
func (r *Reader) ForBucket() (content *io.SectionReader, header artifact.Digest, err error) {
	buffer := chunks.Get().(*[ChunkSize]byte)
	defer chunks.Put(buffer)
	count := len(r.offsets) - 1
	raw := append(make([]byte, 0, len(r.index)+count*sha256.Size), r.index...)
	for i := range count {
		stored := buffer[:r.offsets[i+1]-r.offsets[i]]
		if err := r.readStored(i, stored); err != nil {
			return nil, header, err
		}
		sum := artifact.Sum(stored)
		raw = append(raw, sum[:]...)
	}
	return io.NewSectionReader(withHeader{raw, r.source}, 0, int64(len(raw))+r.offsets[count]), artifact.Sum(raw), nil
}

// withHeader is a header followed by a file.
type withHeader struct {
	header []byte
	file   io.ReaderAt
}

func (w withHeader) ReadAt(p []byte, offset int64) (int, error) {
	size := int64(len(w.header))
	n := copy(p, w.header[min(offset, size):])
	m, err := w.file.ReadAt(p[n:], max(offset-size, 0))
	return n + m, err
}
