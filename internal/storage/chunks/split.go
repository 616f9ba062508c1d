// Package chunks lets similar blobs share their bytes, in a store and on the network.
//
// A large blob is cut into chunks where its content says so (split.go), so an edit changes only the chunks
// around it. A [List] gives the fingerprint of each chunk, and may say where in other blobs its bytes are
// (list.go, read.go). A patch carries a blob to someone who has most of its chunks (patch.go).
//
// Fingerprints are quick to compute and easy to forge. So whoever puts a blob together by
// them checks the result, and falls back to the whole blob if it is wrong.
package chunks

import (
	"io"
	"sync"

	"github.com/cespare/xxhash/v2"
)

// The boundaries and the fingerprints are a stored format: after a change, no new blob would share with an old one.
const (
	// MinBlob is the size from which a blob is cut into chunks.
	MinBlob = 2 << 20
	// MaxBlob and MaxChunks bound a list, which must fit in one change.
	MaxBlob   = 16 << 30
	MaxChunks = 1 << 18

	minChunk = 32 << 10
	maxChunk = 256 << 10
	// A chunk ends where the hash is below this, so it has 32 KiB more than minChunk on average.
	boundary = 1 << (64 - 15)
)

// HasList reports whether a blob of the given size is cut into chunks.
func HasList(size int64) bool { return size >= MinBlob && size <= MaxBlob }

// gear gives each byte a random number.
var gear = sync.OnceValue(func() *[256]uint64 {
	var table [256]uint64
	for i := range table {
		table[i] = xxhash.Sum64([]byte{byte(i)})
	}
	return &table
})

// A Splitter cuts what is written to it into chunks, with the Gear hash and the minimum size of FastCDC.
// It keeps no bytes, and its result does not depend on the sizes of the writes.
type Splitter struct {
	chunks      []Chunk
	size        int    // of the open chunk
	rolling     uint64 // depends on the last 64 bytes
	fingerprint xxhash.Digest
}

// Write never fails.
func (s *Splitter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0 && len(s.chunks) <= MaxChunks; {
		if s.size == 0 {
			s.fingerprint.Reset()
		}
		n, ends := s.scan(rest[:min(len(rest), maxChunk-s.size)])
		_, _ = s.fingerprint.Write(rest[:n])
		s.size, rest = s.size+n, rest[n:]
		if ends || s.size == maxChunk {
			s.endChunk()
		}
	}
	return len(p), nil
}

// scan returns how many bytes of p belong to the open chunk, and whether that ends with them.
func (s *Splitter) scan(p []byte) (n int, ends bool) {
	skipped := min(max(minChunk-s.size, 0), len(p))
	table, hash, rest := gear(), s.rolling, p[skipped:]
	for ; len(rest) >= 2; rest = rest[2:] { // two bytes a step halve the chain of additions
		a, b := table[rest[0]], table[rest[1]]
		if 2*hash+a < boundary {
			return len(p) - len(rest) + 1, true
		}
		hash = 4*hash + (2*a + b)
		if hash < boundary {
			return len(p) - len(rest) + 2, true
		}
	}
	if len(rest) == 1 {
		hash = 2*hash + table[rest[0]]
		ends = hash < boundary
	}
	s.rolling = hash
	return len(p), ends
}

func (s *Splitter) endChunk() {
	s.chunks = append(s.chunks, Chunk{Fingerprint: s.fingerprint.Sum64(), Size: s.size})
	s.size, s.rolling = 0, 0
}

// List ends the last chunk and returns them all. It returns nil for a blob that is too small or too large to have a list.
func (s *Splitter) List() *List {
	if s.size > 0 {
		s.endChunk()
	}
	list := &List{Chunks: s.chunks}
	if len(s.chunks) > MaxChunks || !HasList(list.Size()) {
		return nil
	}
	return list
}

// Split reads a whole blob, and returns what [Splitter.List] does.
func Split(r io.Reader) (*List, error) {
	var s Splitter
	if _, err := io.Copy(&s, r); err != nil {
		return nil, err
	}
	return s.List(), nil
}

// A Tee cuts what is read through it into chunks. It does so on another
// goroutine, so that a reader who hashes and stores the bytes need not wait.
type Tee struct {
	io.Reader
	splitter Splitter
	busy     sync.WaitGroup
}

func (t *Tee) Read(p []byte) (int, error) {
	const worthAGoroutine = 16 << 10
	n, err := t.Reader.Read(p[:min(len(p), maxChunk)])
	t.busy.Wait()
	if n < worthAGoroutine {
		_, _ = t.splitter.Write(p[:n])
		return n, err
	}
	buffer := buffers.Get().(*[maxChunk]byte)
	copy(buffer[:], p[:n])
	t.busy.Go(func() {
		_, _ = t.splitter.Write(buffer[:n])
		buffers.Put(buffer)
	})
	return n, err
}

// List is [Splitter.List] for what has been read.
func (t *Tee) List() *List {
	t.busy.Wait()
	return t.splitter.List()
}
