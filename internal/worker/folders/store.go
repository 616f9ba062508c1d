package folders

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

// minRate is the slowest transfer that is worth waiting for, in bytes a second.
const minRate = 256 << 10

// A storeError is a failure of the store, as opposed to one of this machine.
type storeError struct{ error }

func (e storeError) Unwrap() error { return e.error }

var errSlow = artifact.Refuse(artifact.Unavailable, "the store is too slow")

// A deadline bounds an exchange with the store. Bytes that move extend it at minRate, but never
// to more than the patience from now. So a store that stalls or trickles is given up on.
type deadline struct {
	patience time.Duration
	timer    *time.Timer

	mu sync.Mutex
	at time.Time
}

// bounded runs an exchange under a deadline.
func bounded(ctx context.Context, patience time.Duration, exchange func(context.Context, *deadline) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	d := &deadline{patience: patience, at: time.Now().Add(patience), timer: time.AfterFunc(patience, func() { cancel(errSlow) })}
	defer d.timer.Stop()
	err := exchange(ctx, d)
	if err != nil && errors.Is(context.Cause(ctx), errSlow) {
		return storeError{errSlow}
	}
	return err
}

// Write counts bytes that have moved.
func (d *deadline) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	left := min(time.Until(d.at)+time.Duration(len(p))*time.Second/minRate, d.patience)
	d.at = time.Now().Add(left)
	d.timer.Reset(left)
	return len(p), nil
}

// ask makes one small request.
func ask[T any](ctx context.Context, s *Sharer, request func(context.Context, Store) (T, error)) (answer T, err error) {
	err = bounded(ctx, s.timing.patience, func(ctx context.Context, _ *deadline) (err error) {
		answer, err = request(ctx, s.config.Store)
		return err
	})
	if err != nil {
		return answer, storeError{err}
	}
	return answer, nil
}

// timeline returns the folder's snapshots, closed ones included.
func (f *share) timeline(ctx context.Context) (*artifact.State, error) {
	return ask(ctx, f.Sharer, func(ctx context.Context, store Store) (*artifact.State, error) {
		return store.Timeline(ctx, f.key.code.String(), 0)
	})
}

// readBlob passes a blob to use, which must check what it reads.
func (s *Sharer) readBlob(ctx context.Context, d *deadline, blob artifact.Blob, use func(io.Reader) error) error {
	content, err := s.config.Store.OpenBlob(ctx, blob)
	if err != nil {
		return blobError(err)
	}
	defer content.Close()
	return use(io.TeeReader(blobReader{ctx, content}, d))
}

type blobReader struct {
	ctx     context.Context // which the embedded store's readers ignore
	content io.Reader
}

func (r blobReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := r.content.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = blobError(err)
	}
	return n, err
}

func blobError(err error) error {
	if errors.Is(err, artifact.NotFound) {
		return damaged(err)
	}
	return storeError{err}
}

func damaged(cause error) error { return storeError{fmt.Errorf("%w: %w", errDamaged, cause)} }

// readSnapshot downloads an entry's manifest. A nil entry is the empty snapshot.
func (s *Sharer) readSnapshot(ctx context.Context, entry *artifact.Record) (*snapshot, error) {
	if entry == nil {
		return &snapshot{}, nil
	}
	if entry.Program.Size > maxManifest {
		return nil, damaged(fmt.Errorf("its manifest has over %d bytes", maxManifest))
	}
	var text []byte
	err := bounded(ctx, s.timing.patience, func(ctx context.Context, d *deadline) error {
		return s.readBlob(ctx, d, entry.Program, func(content io.Reader) (err error) {
			text, err = io.ReadAll(io.LimitReader(content, entry.Program.Size))
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	if artifact.BlobOf(text) != entry.Program {
		return nil, damaged(errors.New("its manifest fails its checksum"))
	}
	parsed, err := parseManifest(text, entry.Constants)
	if err != nil {
		return nil, damaged(err)
	}
	return parsed, nil
}
