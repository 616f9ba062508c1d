package remote

import (
	"sync/atomic"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/system/memory"
	"github.com/artifactd/artifactd/internal/worker/isolate"
)

const (
	maxScratch = 16 << 20 // the most memory that a worker keeps between calls
	minShared  = 64 << 10 // a smaller tensor costs less to copy than to check and share
)

// A scratch holds a call's tensors. The first lie in an arena that the next call reuses, since
// fresh memory would cost more in page faults and garbage collection than a whole small call.
// The rest lie in a buffer that the call's child maps, so that large inputs exist only once.
type scratch struct {
	limit     int64         // for one call
	allShared *atomic.Int64 // the bytes in all workers' buffers, which [memory.Check] does not see

	block  []byte
	wanted int64 // of block, by this call so far
	buffer *isolate.Buffer
	shared int64 // the bytes in it
}

func (s *scratch) allocate(size int64) ([]byte, error) {
	if size >= minShared && size > maxScratch-s.wanted {
		return s.allocateShared(size)
	}
	start := s.wanted
	s.wanted += (size + artifact.Alignment - 1) / artifact.Alignment * artifact.Alignment
	if s.wanted > int64(len(s.block)) {
		return memory.Allocate(size)
	}
	return s.block[start:][:size:size], nil
}

func (s *scratch) allocateShared(size int64) ([]byte, error) {
	s.shared += size
	if err := memory.Check(s.allShared.Add(size)); err != nil {
		return nil, err
	}
	if s.buffer == nil {
		buffer, err := isolate.NewBuffer(s.limit)
		if err != nil {
			return nil, err
		}
		s.buffer = buffer
	}
	return s.buffer.Allocate(size)
}

func (s *scratch) reset() *scratch {
	if size := min(s.wanted, maxScratch); size > int64(len(s.block)) {
		s.block = make([]byte, size)
	}
	if s.buffer != nil {
		s.buffer.Close()
	}
	s.allShared.Add(-s.shared)
	s.wanted, s.buffer, s.shared = 0, nil, 0
	return s
}
