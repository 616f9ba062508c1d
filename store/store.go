package store

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/disk"
	"github.com/artifactd/artifactd/internal/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const (
	flushEvery = time.Second
	// A flush starts early at either of these, and Apply waits for one at stallFactor
	// times as much. Changes are counted since in a large file each dirties pages of its own.
	flushBytes   = 16 << 20
	flushChanges = 2048
	stallFactor  = 3
	// flushGrowth is the disk that a flush may need for each unflushed byte: bbolt copies a whole leaf to
	// add a value, and a leaf holds up to four large ones. Without that room, the log could not be trimmed either.
	flushGrowth = 5

	serverMap = 256 << 30
)

// Options say how to open a store.
type Options struct {
	// ReadOnly lets other readers open the store too.
	ReadOnly bool
	// Logged says that the caller keeps a log from which it can apply changes
	// again after a crash. They then reach the disk in the background;
	// otherwise Apply waits for it.
	Logged bool
	// MinFree is the disk space that uploads must leave. Zero means a
	// twentieth of the disk, and 1 GiB at most.
	MinFree int64
}

// A replica is an open store. Its methods are described at [storeapi.Store].
type replica struct {
	*staging
	db      *kv.DB
	options Options
	files   files
	repairs atomic.Int64

	flushing sync.Mutex

	advanced signal
	feeds    [len(feeds)]signal

	flushed   atomic.Uint64 // the index at which the last flush to finish began
	flushSoon chan struct{}
	stop      context.CancelFunc
	flusher   sync.WaitGroup

	failed context.Context
	fail   context.CancelCauseFunc
}

// Open opens the store in dir, and creates it if there is none.
func Open(dir string, options Options) (storeapi.Store, error) {
	s := &replica{staging: &staging{dir: dir, minFree: options.MinFree}, options: options, flushSoon: make(chan struct{}, 1)}
	s.files.lacking, s.files.unlinked = map[artifact.Blob]struct{}{}, map[artifact.Digest]storeapi.ID{}
	s.failed, s.fail = context.WithCancelCause(context.Background())
	if !options.ReadOnly {
		if err := s.makeFolders(); err != nil {
			return nil, noSpace(err)
		}
		s.emptied.Store(false) // the first survey is still to come
	}
	dbOptions := kv.Options{ReadOnly: options.ReadOnly}
	if options.Logged {
		dbOptions.MapSize = serverMap
		// A node vouches for the blobs and uploads that it finds here.
		if err := disk.SyncExisting(s.path(blobsDir), s.path(uploadsDir)); err != nil {
			return nil, err
		}
	}
	var err error
	if s.db, err = kv.Open(filepath.Join(dir, storeapi.DatabaseFile), dbOptions); err != nil {
		return nil, fmt.Errorf("opening %s: %w", filepath.Join(dir, storeapi.DatabaseFile), noSpace(err))
	}
	s.unflushed = func() int64 {
		_, bytes := s.db.Head()
		return flushGrowth * int64(bytes)
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	if options.Logged {
		s.flusher.Go(func() { s.flushUntil(ctx) })
	}
	return s, nil
}

func (s *replica) Close() error {
	s.stop()
	s.flusher.Wait()
	var err error
	if s.Err() == nil {
		err = s.flushIfRoom()
	}
	return errors.Join(err, s.db.Close())
}

func (s *replica) Failed() <-chan struct{} { return s.failed.Done() }

func (s *replica) Err() error { return context.Cause(s.failed) }

// check fails the store if err means that it cannot be trusted.
func (s *replica) check(err error) error {
	if errors.Is(err, storeapi.ErrDamaged) || errors.Is(err, kv.ErrHalfInstalled) {
		s.fail(err)
	}
	return err
}

func (s *replica) Index() uint64 {
	head, _ := s.db.Head()
	return head.Index
}

func (s *replica) WaitFor(ctx context.Context, index uint64) error {
	for s.Index() < index {
		advanced := s.advanced.next()
		if s.Index() >= index {
			break
		}
		select {
		case <-advanced:
		case <-s.Failed():
			return s.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (s *replica) Flush() error {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	settled := s.files.takeSettled()
	if err := s.Err(); err != nil {
		return err
	}
	index := s.Index()
	secured, err := s.commit(settled.uploads)
	if disk.IsFull(err) && s.options.Logged {
		if err = s.freeAhead(settled); err == nil {
			secured, err = s.commit(settled.uploads)
		}
	}
	full := disk.IsFull(err) && s.options.Logged
	if s.full.Store(full); full { // the changes stay in memory, and in the log
		s.files.putBack(settled.uploads)
		return noSpace(err)
	}
	if err == nil {
		s.flushed.Store(index)
		settled.uploads = secured
		err = s.tidy(settled)
	}
	if err = noSpace(err); err != nil {
		s.fail(err)
	}
	return err
}

// commit makes the changes durable, files first since there may be no log. It returns the uploads that can be deleted.
func (s *replica) commit(uploads []storeapi.ID) ([]storeapi.ID, error) {
	secured, err := s.secure(uploads)
	if err != nil {
		return nil, err
	}
	return secured, s.db.Flush()
}

// flushIfRoom is Flush for callers that can leave the changes to the log.
func (s *replica) flushIfRoom() error {
	_ = s.Flush() // any other error fails the store
	return s.Err()
}

func (s *replica) flushUntil(ctx context.Context) {
	ticker := time.NewTicker(flushEvery)
	defer ticker.Stop()
	for s.flushIfRoom() == nil {
		select {
		case <-ticker.C:
		case <-s.flushSoon:
		case <-ctx.Done():
			return
		}
	}
}

// backlog counts the flushes' worth of changes that are only in memory.
func (s *replica) backlog() int {
	flushed := s.flushed.Load()
	head, bytes := s.db.Head()
	return max(bytes/flushBytes, int((head.Index-flushed)/flushChanges))
}

// beforeChange bounds the backlog. Waiting here, and not after the change that
// filled it, lets a large change be answered while it is flushed. No change is ever
// refused for lack of space: on a full disk the log, which cannot grow, is the bound.
func (s *replica) beforeChange() error {
	if s.options.Logged && s.backlog() >= stallFactor && !s.full.Load() {
		return s.flushIfRoom()
	}
	return s.Err()
}

// afterChange flushes when the options or the backlog call for it.
func (s *replica) afterChange() error {
	if !s.options.Logged {
		return s.Flush()
	}
	if s.backlog() > 0 && !s.full.Load() {
		select {
		case s.flushSoon <- struct{}{}:
		default:
		}
	}
	return nil
}

// A signal wakes all who wait for the next occurrence of something.
type signal struct {
	mu      sync.Mutex
	waiting chan struct{}
}

func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = make(chan struct{})
	}
	return s.waiting
}

func (s *signal) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting != nil {
		close(s.waiting)
		s.waiting = nil
	}
}
