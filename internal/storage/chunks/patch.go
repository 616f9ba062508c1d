package chunks

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/blobfile"
)

// A patch is a list, a bitmap of the chunks that the receiver lacks, and then each of those, compressed if it is
// shorter than its size. The list and each chunk follow their length, in four bytes with the highest first.

// Lacking returns a bitmap of the chunks that are not located. Chunk 0 is the lowest bit of the first byte.
func (l *List) Lacking() []byte {
	bitmap := make([]byte, bitmapSize(l))
	for i, c := range l.Chunks {
		if !c.Located() {
			bitmap[i/8] |= 1 << (i % 8)
		}
	}
	return bitmap
}

func bitmapSize(l *List) int { return (len(l.Chunks) + 7) / 8 }

func isSet(bitmap []byte, i int) bool { return bitmap[i/8]&(1<<(i%8)) != 0 }

// WritePatch writes a patch for a receiver that has the list's sources.
func (l *List) WritePatch(w io.Writer, content io.Reader) error { return l.writePatch(w, l, content) }

// PatchWriter returns what writes a patch for a receiver that has answered the list with a bitmap of what it
// lacks. It returns nil if that is too much for a patch to be worth it.
func (l *List) PatchWriter(lacking []byte) func(w io.Writer, content io.Reader) error {
	if len(lacking) != bitmapSize(l) {
		return nil
	}
	theirs := &List{Chunks: make([]Chunk, len(l.Chunks))}
	for i, c := range l.Chunks {
		theirs.Chunks[i].Size = c.Size
		if !isSet(lacking, i) {
			theirs.Chunks[i].Source = 1 // only the receiver knows which
		}
	}
	if !theirs.WorthSharing() {
		return nil
	}
	return func(w io.Writer, content io.Reader) error { return theirs.writePatch(w, l, content) }
}

func (l *List) writePatch(w io.Writer, header *List, content io.Reader) error {
	if err := writeWithLength(w, header.Encode()); err != nil {
		return err
	}
	if _, err := w.Write(l.Lacking()); err != nil {
		return err
	}
	return l.eachOfRest(content, func(_ *Chunk, stored []byte) error { return writeWithLength(w, stored) })
}

func writeWithLength(w io.Writer, data []byte) error {
	if err := binary.Write(w, binary.BigEndian, uint32(len(data))); err != nil {
		return err
	}
	_, err := w.Write(data)
	return err
}

// A Patch is a patch whose start has been read.
type Patch struct {
	List    *List
	lacking []byte
	body    io.Reader
}

// ReadPatch reads the start of a patch.
func ReadPatch(body io.Reader) (*Patch, error) {
	p := &Patch{body: body}
	length, err := p.readLength(MaxEncoded)
	if err != nil {
		return nil, err
	}
	encoded, err := io.ReadAll(io.LimitReader(body, int64(length))) // so that a false length allocates nothing
	if err != nil {
		return nil, err
	}
	p.List, err = Parse(encoded)
	if err != nil {
		return nil, err
	}
	p.lacking = make([]byte, bitmapSize(p.List))
	return p, p.read(p.lacking)
}

func (p *Patch) read(data []byte) error {
	err := readFull(p.body, data)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return artifact.Refuse(artifact.Invalid, "the patch is cut short")
	}
	return err
}

func (p *Patch) readLength(most int) (int, error) {
	var raw [4]byte
	if err := p.read(raw[:]); err != nil {
		return 0, err
	}
	length := binary.BigEndian.Uint32(raw[:])
	if length > uint32(most) {
		return 0, artifact.Refuse(artifact.Invalid, "the patch has a part of %d bytes, where %d is the most", length, most)
	}
	return int(length), nil
}

// Apply returns the blob's content, which the caller must check against its digest.
// located is the patch's list, with the chunks located that the patch leaves out.
func (p *Patch) Apply(located *List, open Opener) (io.ReadCloser, error) {
	for i, c := range located.Chunks {
		if !c.Located() && !isSet(p.lacking, i) {
			return nil, artifact.Refuse(artifact.Conflict, "the patch leaves out chunk %d, which is not here; send the whole blob", i)
		}
	}
	shared, err := located.Open(open)
	if err != nil {
		return nil, err
	}
	return &patched{Patch: p, shared: shared}, nil
}

// A patched reads a blob from a patch and the sources. It goes in runs: one chunk of the patch, or all up to the next.
type patched struct {
	*Patch
	shared *Reader
	next   int // the chunk after this run

	left          int64  // of a run in the sources
	unread, plain []byte // of a chunk of the patch, and its buffer
}

func (p *patched) Read(data []byte) (n int, err error) {
	if p.left == 0 && len(p.unread) == 0 {
		if err := p.startRun(); err != nil {
			return 0, err
		}
	}
	if p.left == 0 {
		n = copy(data, p.unread)
		p.unread = p.unread[n:]
		return n, nil
	}
	n, err = p.shared.Read(data[:min(int64(len(data)), p.left)])
	p.left -= int64(n)
	return n, err
}

func (p *patched) startRun() error {
	all := p.List.Chunks
	if p.next == len(all) {
		if n, _ := io.CopyN(io.Discard, p.body, 1); n > 0 {
			return artifact.Refuse(artifact.Invalid, "bytes follow the end of the patch")
		}
		return io.EOF
	}
	for ; p.next < len(all) && !isSet(p.lacking, p.next); p.next++ {
		p.left += int64(all[p.next].Size)
	}
	if p.left > 0 {
		return nil
	}
	size := all[p.next].Size
	stored := buffers.Get().(*[maxChunk]byte)
	defer buffers.Put(stored)
	length, err := p.readLength(size)
	if err = cmp.Or(err, p.read(stored[:length])); err != nil {
		return err
	}
	p.plain, err = blobfile.Unpack(p.plain[:0], stored[:length], size)
	if err != nil {
		return artifact.Refuse(artifact.Invalid, "chunk %d of the patch does not decompress to its size", p.next)
	}
	p.next, p.unread = p.next+1, p.plain
	p.shared.position += int64(size)
	return nil
}

func (p *patched) Close() error { return p.shared.Close() }
