package chunks

import (
	"errors"
	"io"
	"os"
	"sort"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/blobfile"
)

// An Opener opens a source.
type Opener func(artifact.Blob) (io.ReadSeekCloser, error)

// An extent is a run of chunks that follow each other in one source, or one compressed chunk.
type extent struct {
	start, end int64 // in the blob
	source     int
	offset     int64
	packed     int // the stored length of a compressed chunk, or 0
}

// A Reader reads a blob from its sources. Only the chunks that are located can be read.
type Reader struct {
	sources  []io.ReadSeekCloser
	extents  []extent
	position int64

	unpacked   []byte // the compressed chunk that was read last
	unpackedAt int64
}

// Open opens all the sources at once, so that a lost one shows before the first byte, and none can be deleted later.
func (l *List) Open(open Opener) (*Reader, error) {
	r := &Reader{unpackedAt: -1}
	for _, source := range l.Sources {
		content, err := open(source)
		if err != nil {
			_ = r.Close()
			return nil, err
		}
		r.sources = append(r.sources, content)
	}
	var start int64
	for _, c := range l.Chunks {
		e := extent{start: start, end: start + int64(c.Size), source: c.Source, offset: c.Offset}
		if c.Stored < c.Size {
			e.packed = c.Stored
		}
		if last := len(r.extents) - 1; last >= 0 && r.extents[last].continuesWith(e) {
			r.extents[last].end = e.end
		} else {
			r.extents = append(r.extents, e)
		}
		start = e.end
	}
	return r, nil
}

func (e extent) continuesWith(next extent) bool {
	return e.source == next.source && e.packed+next.packed == 0 && e.offset+e.end-e.start == next.offset
}

func (r *Reader) Read(p []byte) (n int, err error) {
	i := sort.Search(len(r.extents), func(i int) bool { return r.extents[i].end > r.position })
	if i == len(r.extents) {
		return 0, io.EOF
	}
	e := r.extents[i]
	switch skip := r.position - e.start; {
	case e.source == 0:
		return 0, errors.New("a chunk is in none of the sources")
	case e.packed == 0:
		n = int(min(int64(len(p)), e.end-r.position))
		err = readAt(r.sources[e.source-1], p[:n], e.offset+skip)
	default:
		err = r.unpack(e)
		if err == nil {
			n = copy(p, r.unpacked[skip:])
		}
	}
	if err != nil {
		return 0, err
	}
	r.position += int64(n)
	return n, nil
}

func (r *Reader) unpack(e extent) (err error) {
	if r.unpackedAt == e.start {
		return nil
	}
	r.unpackedAt = -1
	stored := buffers.Get().(*[maxChunk]byte)
	defer buffers.Put(stored)
	if err := readAt(r.sources[e.source-1], stored[:e.packed], e.offset); err != nil {
		return err
	}
	r.unpacked, err = blobfile.Unpack(r.unpacked[:0], stored[:e.packed], int(e.end-e.start))
	if err == nil {
		r.unpackedAt = e.start
	}
	return err
}

func readAt(source io.ReadSeeker, p []byte, offset int64) error {
	if _, err := source.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	return readFull(source, p)
}

// readFull is [io.ReadFull] where the end is never expected.
func readFull(r io.Reader, p []byte) error {
	_, err := io.ReadFull(r, p)
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}

// Seek implements [io.Seeker].
func (r *Reader) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += r.position
	case io.SeekEnd:
		offset += r.extents[len(r.extents)-1].end
	}
	if offset < 0 {
		return 0, os.ErrInvalid
	}
	r.position = offset
	return offset, nil
}

// Close closes the sources.
func (r *Reader) Close() (err error) {
	for _, source := range r.sources {
		err = errors.Join(err, source.Close())
	}
	return err
}
