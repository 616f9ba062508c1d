package remote

import (
	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/system/memory"
)

// maxScratch is the most memory that a worker keeps between calls.
const maxScratch = 16 << 20

// A scratch is an arena for a call's tensors, reused by the next call. Fresh memory
// would cost more in page faults and garbage collection than a whole small call.
type scratch struct {
	block  []byte
	wanted int64 // by this call so far
}

func (s *scratch) allocate(size int64) []byte {
	start := s.wanted
	s.wanted += (size + artifact.Alignment - 1) / artifact.Alignment * artifact.Alignment
	if s.wanted > int64(len(s.block)) {
		return make([]byte, size)
	}
	return s.block[start:][:size:size]
}

func (s *scratch) allocateOutput(size int64) ([]byte, error) {
	if err := memory.Check(size); err != nil {
		return nil, err
	}
	return s.allocate(size), nil
}

func (s *scratch) reset() *scratch {
	if size := min(s.wanted, maxScratch); size > int64(len(s.block)) {
		s.block = make([]byte, size)
	}
	s.wanted = 0
	return s
}
