package cache

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/system/memory"
)

// writeSize is a huge page. A file written in such units keeps huge pages
// in the page cache, and is then mapped many times faster.
const writeSize = memory.HugePage

// buffers holds mappings of two writes each. A new buffer on Go's heap would cost a
// page fault for every 4 KiB, which is more than receiving those bytes does.
var buffers sync.Pool

func getBuffer() (*memory.Mapping, error) {
	if buffer, ok := buffers.Get().(*memory.Mapping); ok {
		return buffer, nil
	}
	buffer, err := memory.Map(2 * writeSize)
	if err != nil {
		return nil, err
	}
	runtime.AddCleanup(&buffer, func(m memory.Mapping) { _ = m.Unmap() }, buffer)
	return &buffer, nil
}

func mismatch(blob artifact.Blob) error {
	return fmt.Errorf("its bytes do not match the hash %s and size %d", blob.Digest.Short(), blob.Size)
}

// copyBlob copies exactly the blob, or fails. Hashing takes as long as reading and writing
// together, so another goroutine hashes each piece while this one goes on to the next.
func copyBlob(ctx context.Context, w io.Writer, r io.Reader, blob artifact.Blob) error {
	var piece, spare []byte
	if blob.Size <= smallBlob {
		piece = make([]byte, max(blob.Size, 0)+1) // one more, to see the end
	} else {
		buffer, err := getBuffer()
		if err != nil {
			return err
		}
		defer buffers.Put(buffer)
		piece, spare = buffer.Data[:writeSize], buffer.Data[writeSize:]
	}
	hash := sha256.New()
	var hashing sync.WaitGroup
	defer hashing.Wait()
	for size := int64(0); ctx.Err() == nil; piece, spare = spare, piece {
		data, ended, err := fill(piece, r)
		if err != nil {
			return err
		}
		size += int64(len(data))
		if size > blob.Size {
			return mismatch(blob)
		}
		hashing.Wait()
		if ended {
			hash.Write(data)
		} else {
			hashing.Go(func() { hash.Write(data) })
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
		if ended {
			if size != blob.Size || artifact.Digest(hash.Sum(nil)) != blob.Digest {
				return mismatch(blob)
			}
			return nil
		}
	}
	return context.Cause(ctx)
}

// fill reads until the buffer is full or r has ended. Unlike [io.ReadFull], it tells
// the end from r's own [io.ErrUnexpectedEOF].
func fill(buffer []byte, r io.Reader) (data []byte, ended bool, err error) {
	var filled int
	for n := 0; filled < len(buffer) && err == nil; filled += n {
		n, err = r.Read(buffer[filled:])
	}
	if errors.Is(err, io.EOF) {
		return buffer[:filled], true, nil
	}
	return buffer[:filled], false, err
}
