package blobfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"weak"

	"github.com/artifactd/artifactd/artifact"
)

// bufferSlots is a semaphore on the reads that are filling a buffer.
var bufferSlots = make(chan struct{}, 32)

// AcquireBuffer limits how many readers unpack into a large buffer at once. Without it,
// a thousand readers would each allocate one and then hold it while they wait for a decoder or a core.
func AcquireBuffer() (release func()) {
	bufferSlots <- struct{}{}
	return func() { <-bufferSlots }
}

// A Reader gives the checked bytes of one file.
type Reader struct {
	source  Source
	size    int64
	index   []byte
	offsets []int64 // of each chunk in the file, and of the index

	position int64
	closed   bool
	// The buffer is held weakly, so that a client that stops reading pins no memory.
	buffer weak.Pointer[[ChunkSize]byte]
	loaded int // the chunk in buffer, or -1
}

// Open opens the file at path, which must hold blob.
func Open(path string, blob artifact.Blob) (*Reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	r := &Reader{source: wholeFile{file}, size: blob.Size, loaded: -1}
	if err := r.readIndex(file, blob); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return r, nil
}

// A wholeFile has all its chunks.
type wholeFile struct{ *os.File }

func (wholeFile) Await(int) error { return nil }

func chunkCount(size int64) int64 { return (size + ChunkSize - 1) / ChunkSize }

func (r *Reader) readIndex(file *os.File, blob artifact.Blob) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	end := make([]byte, len(magic)+2)
	_, _ = file.ReadAt(end, info.Size()-int64(len(end))) // a failure shows below
	if version := end[len(magic)]; version != format && version == ^end[len(magic)+1] && bytes.HasPrefix(end, []byte(magic)) {
		return fmt.Errorf("%s: blob format %d is unknown; this build reads format %d", file.Name(), version, format)
	}
	count := chunkCount(blob.Size)
	start := info.Size() - count*indexSize - int64(footerSize)
	if start < 0 || count < 0 {
		return fmt.Errorf("%w: its file is cut short", ErrDamaged)
	}
	tail := make([]byte, info.Size()-start)
	if _, err := file.ReadAt(tail, start); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	r.index = tail[: count*indexSize : count*indexSize]
	if !bytes.Equal(appendFooter(r.index, blob), tail) {
		return fmt.Errorf("%w: its index fails its checksum", ErrDamaged)
	}
	r.offsets = offsetsOf(r.index)
	return nil
}

func offsetsOf(index []byte) []int64 {
	offsets := make([]int64, len(index)/indexSize+1)
	for i := range len(offsets) - 1 {
		offsets[i+1] = offsets[i] + min(ChunkSize, int64(binary.BigEndian.Uint32(index[i*indexSize:])))
	}
	return offsets
}

// rest returns the bytes from the position to the end of its chunk.
func (r *Reader) rest() ([]byte, error) {
	if r.closed {
		return nil, os.ErrClosed
	}
	if r.position >= r.size {
		return nil, io.EOF
	}
	i := int(r.position / ChunkSize)
	buffer := r.buffer.Value()
	if buffer == nil {
		buffer = chunks.Get().(*[ChunkSize]byte)
		r.buffer, r.loaded = weak.Make(buffer), -1
	}
	data := buffer[:min(ChunkSize, r.size-int64(i)*ChunkSize)]
	if i != r.loaded {
		r.loaded = -1
		if err := r.load(i, data); err != nil {
			return nil, err
		}
		r.loaded = i
	}
	return data[r.position%ChunkSize:], nil
}

func (r *Reader) load(i int, data []byte) error {
	stored := data
	length := int(r.offsets[i+1] - r.offsets[i])
	if length != len(data) {
		spare := chunks.Get().(*[ChunkSize]byte)
		defer chunks.Put(spare)
		stored = spare[:length]
	}
	if err := r.readStored(i, stored); err != nil || length == len(data) {
		return err
	}
	unpacked, err := Unpack(data[:0], stored, len(data))
	copy(data, unpacked) // in place already, unless the decoder wanted more room
	return err
}

// readStored reads and checks chunk i as it is in the file.
func (r *Reader) readStored(i int, stored []byte) error {
	if _, err := r.source.ReadAt(stored, r.offsets[i]); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if crc32.Checksum(stored, castagnoli) != binary.BigEndian.Uint32(r.index[i*indexSize+4:]) {
		return fmt.Errorf("%w: chunk %d fails its checksum", ErrDamaged, i)
	}
	return nil
}

// ReadFrame implements storeapi.FrameReader, for a position at which a compressed chunk starts.
func (r *Reader) ReadFrame(p []byte) (length, size int) {
	if r.position%ChunkSize != 0 || r.position >= r.size {
		return 0, 0
	}
	i := int(r.position / ChunkSize)
	length, size = int(r.offsets[i+1]-r.offsets[i]), int(min(ChunkSize, r.size-r.position))
	if length >= size || length > len(p) || r.source.Await(i) != nil || r.readStored(i, p[:length]) != nil {
		return 0, 0
	}
	r.position += int64(size)
	return length, size
}

func (r *Reader) Read(p []byte) (int, error) {
	if r.position < r.size {
		if err := r.source.Await(int(r.position / ChunkSize)); err != nil { // first, so that no buffer is held meanwhile
			return 0, err
		}
	}
	if n := min(ChunkSize, r.size-r.position); r.position%ChunkSize == 0 && n > 0 && int64(len(p)) >= n {
		if err := r.load(int(r.position/ChunkSize), p[:n:n]); err != nil { // a whole chunk needs no buffer
			return 0, err
		}
		r.position += n
		return int(n), nil
	}
	defer AcquireBuffer()()
	data, err := r.rest()
	n := copy(p, data)
	r.position += int64(n)
	return n, err
}

// Seek implements [io.Seeker].
func (r *Reader) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += r.position
	case io.SeekEnd:
		offset += r.size
	}
	if offset < 0 {
		return 0, os.ErrInvalid
	}
	r.position = offset
	return offset, nil
}

// Is reports whether path still names the file that r reads.
func (r *Reader) Is(path string) bool {
	file, _ := r.source.(wholeFile)
	mine, err := file.Stat()
	there, pathErr := os.Stat(path)
	return err == nil && pathErr == nil && os.SameFile(mine, there)
}

// Close closes the file.
func (r *Reader) Close() error {
	if buffer := r.buffer.Value(); buffer != nil && !r.closed {
		chunks.Put(buffer)
	}
	r.closed = true
	return r.source.Close()
}
