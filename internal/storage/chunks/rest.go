package chunks

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/blobfile"
)

// The rest of a blob is its chunks that are not located. They are compressed if they are few: up to
// fewBytes, or a third of the blob. For weights that saves only a fourteenth, and is slower than a network.
const fewBytes = 64 << 20

var buffers = sync.Pool{New: func() any { return new([maxChunk]byte) }}

// eachOfRest reads the rest from the blob's content, and visits each chunk in the form in which it is stored or sent.
func (l *List) eachOfRest(content io.Reader, visit func(c *Chunk, stored []byte) error) error {
	plain, packed := buffers.Get().(*[maxChunk]byte), buffers.Get().(*[maxChunk]byte)
	defer buffers.Put(plain)
	defer buffers.Put(packed)
	compress := l.Size()-l.Shared() <= max(fewBytes, l.Size()/3)
	var passed int64 // located bytes that have yet to be skipped
	for i := range l.Chunks {
		c := &l.Chunks[i]
		if c.Located() {
			passed += int64(c.Size)
			continue
		}
		stored := plain[:c.Size]
		if err := skip(content, passed); err != nil {
			return err
		}
		if err := readFull(content, stored); err != nil {
			return err
		}
		passed = 0
		if compress {
			stored = blobfile.PackTightly(packed[:0], stored)
		}
		if err := visit(c, stored); err != nil {
			return err
		}
	}
	return nil
}

func skip(r io.Reader, n int64) (err error) {
	if seeker, canSeek := r.(io.Seeker); canSeek {
		_, err = seeker.Seek(n, io.SeekCurrent)
	} else {
		_, err = io.CopyN(io.Discard, r, n)
	}
	return err
}

// StoreRest passes the rest of the blob to store, and makes the blob that it returns the list's last source.
func (l *List) StoreRest(content io.Reader, store func(io.Reader) (artifact.Blob, error)) (artifact.Blob, error) {
	var offset int64
	r := Pipe(func(w io.Writer) error {
		return l.eachOfRest(content, func(c *Chunk, stored []byte) error {
			c.Location = Location{len(l.Sources) + 1, offset, len(stored)}
			offset += int64(len(stored))
			_, err := w.Write(stored)
			return err
		})
	})
	rest, err := store(r)
	_ = r.Close()
	l.Sources = append(l.Sources, rest)
	return rest, err
}

// Compare fails unless every located chunk has the same bytes in its source as in the blob's content.
func (l *List) Compare(content io.ReadSeeker, open Opener) error {
	shared, err := l.Open(open)
	if err != nil {
		return err
	}
	defer shared.Close()
	want, got := buffers.Get().(*[maxChunk]byte), buffers.Get().(*[maxChunk]byte)
	defer buffers.Put(want)
	defer buffers.Put(got)
	for _, e := range shared.extents {
		for at := e.start; at < e.end && e.source != 0; {
			n := min(e.end-at, maxChunk-at%maxChunk) // so that whole chunks of a blob's file are read, which is quicker
			if err := errors.Join(readAt(content, want[:n], at), readAt(shared, got[:n], at)); err != nil {
				return err
			}
			if !bytes.Equal(want[:n], got[:n]) {
				return errors.New("two different chunks have the same fingerprint")
			}
			at += n
		}
	}
	return nil
}
