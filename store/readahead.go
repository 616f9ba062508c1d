package store

import (
	"context"
	"io"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
)

// A request to a bucket takes tens of milliseconds, which is longer than a small
// blob takes to arrive. So a backup opens those before their turn.
const (
	readAheadFiles = 32
	readAheadSize  = 4 << 20 // of the largest blob that is opened early
)

// An earlyStream is the [storeapi.Copies] for one file, whose stream is being opened already.
type earlyStream struct {
	storeapi.Copies
	opened  chan struct{}
	content io.ReadSeekCloser // nil if that failed, or once it has been taken
	err     error
}

func (e *earlyStream) Stream(context.Context, storeapi.Placement) (content io.ReadSeekCloser, _ error) {
	<-e.opened
	content, e.content = e.content, nil
	return content, e.err
}

// A listedFile waits for its turn in a backup.
type listedFile struct {
	storeapi.Placement
	copies storeapi.Copies
}

// release closes an early stream that has not been used.
func (f listedFile) release() {
	if early, isEarly := f.copies.(*earlyStream); isEarly {
		if <-early.opened; early.content != nil {
			_ = early.content.Close()
		}
	}
}

// readAhead visits the files in a list in order, each with the copies to read it from.
func (s *replica) readAhead(ctx context.Context, list io.Reader, copies storeapi.Copies, visit func(storeapi.Placement, storeapi.Copies) error) error {
	ctx, cancel := context.WithCancel(ctx)
	var waiting []listedFile
	defer func() {
		cancel()
		for _, file := range waiting {
			file.release()
		}
	}()
	visitAllBut := func(count int) (err error) {
		for ; len(waiting) > count && err == nil; waiting = waiting[1:] {
			err = visit(waiting[0].Placement, waiting[0].copies)
			waiting[0].release()
		}
		return err
	}
	err := readFileList(list, func(p storeapi.Placement) error {
		file := listedFile{p, copies}
		if copies != nil && p.Good() && p.Size <= readAheadSize && !disk.Exists(s.blobPath(p.Digest)) {
			early := &earlyStream{Copies: copies, opened: make(chan struct{})}
			go func() {
				defer close(early.opened)
				early.content, early.err = copies.Stream(ctx, p)
			}()
			file.copies = early
		}
		waiting = append(waiting, file)
		return visitAllBut(readAheadFiles)
	})
	if err != nil {
		return err
	}
	return visitAllBut(0)
}
