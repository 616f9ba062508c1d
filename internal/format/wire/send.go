package wire

import (
	"io"
	"net/http"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	// sendSize equals a chunk of a blob's file, so that a chunk is read, checked and sent from one buffer.
	sendSize = 256 << 10
	// A slow client holds its buffer for long, so only largeSends at a time get a large one.
	largeSends    = 64
	smallSendSize = 32 << 10
)

var (
	largeBuffers = sync.Pool{New: func() any { return new(make([]byte, sendSize)) }}
	smallBuffers = sync.Pool{New: func() any { return new(make([]byte, smallSendSize)) }}
	largeInUse   = semaphore.NewWeighted(largeSends)
)

// Send is [io.CopyN] for a blob's content, in fewer copies and system calls.
func Send(w io.Writer, content io.Reader, size int64) error {
	buffers := &smallBuffers
	if size > smallSendSize && largeInUse.TryAcquire(1) {
		defer largeInUse.Release(1)
		buffers = &largeBuffers
	}
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	for size > 0 {
		n, err := io.ReadAtLeast(content, (*buffer)[:min(size, int64(len(*buffer)))], 1)
		if err != nil {
			return err
		}
		if _, err := w.Write((*buffer)[:n]); err != nil {
			return err
		}
		size -= int64(n)
	}
	return nil
}

// A sender is a response whose body goes through [Send].
type sender struct{ http.ResponseWriter }

// ReadFrom takes what [http.ServeContent] copies.
func (s sender) ReadFrom(r io.Reader) (int64, error) {
	part, ok := r.(*io.LimitedReader)
	if !ok {
		return io.Copy(s.ResponseWriter, r)
	}
	size := part.N
	err := Send(s.ResponseWriter, part, size)
	return size - part.N, err
}
