package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const (
	flushEvery = time.Second
	// A flush starts early once this many bytes or changes are unflushed, and Apply stalls at
	// stallFactor times as many. Changes count too, because in a large file each dirties its own pages.
	flushBytes   = 16 << 20
	flushChanges = 2048
	stallFactor  = 3
	// flushGrowth is the disk that a flush may need for each unflushed byte: bbolt copies a whole leaf to
	// add a value, and a leaf holds up to four large ones. Without that room, the log could not be trimmed either.
	flushGrowth = 5

	loggedMapSize = 256 << 30
)

// Options say how to open a store.
type Options struct {
	// ReadOnly lets other readers open the store too.
	ReadOnly bool
	// HasLog says that the caller keeps a log from which it can apply changes
	// again after a crash. They then reach the disk in the background;
	// otherwise Apply waits for it.
	HasLog bool
	// MinFree is the disk space that uploads must leave. Zero means a
	// twentieth of the disk, and 1 GiB at most.
	MinFree int64
	// Cache lets the store delete its copies of the blobs that are in a bucket, to keep
	// twice MinFree free and, unless that is zero, its whole folder within MaxDisk.
	Cache   bool
	MaxDisk int64
}

// A replica is an open store. Its methods are described at [storeapi.Store].
type replica struct {
	*staging
	db      *kv.DB
	options Options
	files   files
	repairs atomic.Int64

	flushing sync.Mutex

	advanced broadcast             // the index has risen
	feeds    [len(feeds)]broadcast // a feed has new events

	flushed    atomic.Uint64 // the index at which the last flush to finish began
	flushSoon  chan struct{}
	stop       context.CancelFunc
	background sync.WaitGroup

	failed context.Context
	fail   context.CancelCauseFunc
}

// Open opens the store in dir, and creates it if there is none.
func Open(dir string, options Options) (storeapi.Store, error) {
	s := &replica{staging: &staging{dir: dir, minFree: options.MinFree}, options: options, flushSoon: make(chan struct{}, 1)}
	s.files.missing, s.files.unlinked = map[artifact.Blob]struct{}{}, map[artifact.Digest]storeapi.ID{}
	s.failed, s.fail = context.WithCancelCause(context.Background())
	if !options.ReadOnly {
		if err := s.makeFolders(); err != nil {
			return nil, noSpace(err)
		}
		s.blobsRecreated.Store(false) // the first scan for missing files has yet to run anyway
	}
	dbOptions := kv.Options{ReadOnly: options.ReadOnly}
	if options.HasLog {
		dbOptions.MapSize = loggedMapSize
		// The node will tell its peers that the blobs and uploads found here are durable.
		if err := disk.SyncExisting(s.path(blobsDir), s.path(uploadsDir)); err != nil {
			return nil, err
		}
	}
	db, err := kv.Open(s.path(storeapi.DatabaseFile), dbOptions)
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", s.path(storeapi.DatabaseFile), noSpace(err))
	}
	s.db = db
	s.unflushed = func() int64 {
		_, bytes := s.db.Head()
		return flushGrowth * int64(bytes)
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	if options.HasLog {
		s.background.Go(func() { s.flushUntil(ctx) })
	}
	if options.Cache {
		s.headroom = newHeadroom(ctx.Done())
		s.background.Go(func() { s.headroom.trim(s.measure, s.evictFile) })
	}
	return s, nil
}

func (s *replica) Close() error {
	s.stop()
	s.background.Wait()
	var err error
	if s.Err() == nil {
		err = s.flushIfRoom()
	}
	return errors.Join(err, s.db.Close())
}

func (s *replica) Failed() <-chan struct{} { return s.failed.Done() }

func (s *replica) Err() error { return context.Cause(s.failed) }

// failIfDamaged fails the store if err means that it cannot be trusted.
func (s *replica) failIfDamaged(err error) error {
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
	cleanup := s.files.takeCleanup()
	if err := s.Err(); err != nil {
		return err
	}
	index := s.Index()
	synced, err := s.commit(cleanup.uploads)
	if disk.IsFull(err) && s.options.HasLog {
		err = s.freeBeforeFlush(cleanup)
		if err == nil {
			synced, err = s.commit(cleanup.uploads)
		}
	}
	full := disk.IsFull(err) && s.options.HasLog
	s.full.Store(full)
	if full { // the changes stay in memory, and in the log
		s.files.requeue(cleanup.uploads)
		return noSpace(err)
	}
	if err == nil {
		s.flushed.Store(index)
		cleanup.uploads = synced
		err = s.cleanUp(cleanup)
	}
	if err != nil {
		s.fail(noSpace(err))
	}
	return noSpace(err)
}

// commit makes the changes durable, and returns the uploads that can be deleted.
// Files go first: without a log, a record that outlived its file could not be repaired.
func (s *replica) commit(uploads []storeapi.ID) ([]storeapi.ID, error) {
	synced, err := s.syncUploads(uploads)
	if err != nil {
		return nil, err
	}
	return synced, s.db.Flush()
}

// flushIfRoom is Flush, but a full disk is no error: the changes are still in the log.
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
			ticker.Reset(flushEvery) // or a small flush would follow this one, and write most of the same pages
		case <-ctx.Done():
			return
		}
	}
}

// backlog measures the unflushed changes, in units of flushBytes or flushChanges.
func (s *replica) backlog() int {
	flushed := s.flushed.Load()
	head, bytes := s.db.Head()
	return max(bytes/flushBytes, int((head.Index-flushed)/flushChanges))
}

// beforeChange stalls while the backlog is too large. Stalling the next change lets a large
// one be answered while it is flushed. On a full disk nothing stalls, since a replica may not
// refuse a change; the log cannot grow either, and that bounds the backlog.
func (s *replica) beforeChange() error {
	if s.options.HasLog && s.backlog() >= stallFactor && !s.full.Load() {
		return s.flushIfRoom()
	}
	return s.Err()
}

// afterChange flushes when the options or the backlog call for it.
func (s *replica) afterChange() error {
	if !s.options.HasLog {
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

// A broadcast wakes all who wait for the next occurrence of something.
type broadcast struct {
	mu      sync.Mutex
	waiting chan struct{}
}

func (s *broadcast) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = make(chan struct{})
	}
	return s.waiting
}

func (s *broadcast) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting != nil {
		close(s.waiting)
		s.waiting = nil
	}
}
