package precompile

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
)

// parallelDownloads is at most 8. On few cores, more streams than these would only delay the first layers.
func parallelDownloads() int { return min(max(runtime.GOMAXPROCS(0), 3), 8) }

// A fileSet opens the blobs of an entry or a source. On a warm start each comes
// straight from the cache. The first cache miss starts fetching all the missing
// blobs, and each can be opened as soon as it has arrived and passed its hash.
type fileSet struct {
	d         *Dispatcher
	ctx       context.Context
	cancel    context.CancelCauseFunc
	blobs     []artifact.Blob // in the order of use
	allOpened chan struct{}
	batches   sync.WaitGroup

	mu       sync.Mutex // held for the whole of an open
	unopened map[artifact.Blob]bool
	built    map[artifact.Digest][]byte
	fetches  map[artifact.Blob]*fetch // that no open has taken yet
}

// A batch is the blobs that are fetched together. err is set before done is closed.
type batch struct {
	fetches []*fetch
	done    chan struct{}
	err     error
}

// A fetch copies one blob into the cache. file and err are set before done is closed.
type fetch struct {
	artifact.Blob
	batch   *batch
	awaited bool // its batch began because it was opened
	done    chan struct{}
	file    *os.File // nil if it is to be opened from the cache
	err     error
}

// A fetchError is the failure of a fetch, whether it ends a load or a run.
type fetchError struct{ error }

func (e fetchError) Unwrap() error { return e.error }

func (d *Dispatcher) files(ctx context.Context, blobs []artifact.Blob, built map[artifact.Digest][]byte) *fileSet {
	s := &fileSet{
		d: d, blobs: blobs, built: built, allOpened: make(chan struct{}),
		unopened: map[artifact.Blob]bool{}, fetches: map[artifact.Blob]*fetch{},
	}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	for _, blob := range blobs {
		s.unopened[blob] = true
	}
	return s
}

// open returns a blob's file, which the caller closes. After a failure, another call fetches it again.
func (s *fileSet) open(blob artifact.Blob) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	file, err := s.take(blob)
	if err == nil && s.unopened[blob] {
		delete(s.unopened, blob)
		if len(s.unopened) == 0 {
			s.built = nil
			close(s.allOpened)
		}
	}
	return file, err
}

func (s *fileSet) take(blob artifact.Blob) (*os.File, error) {
	if s.fetches[blob] == nil {
		if file, err := s.d.cache.Open(blob); err == nil {
			return file, nil
		}
		s.startBatch(blob)
	}
	f := s.fetches[blob]
	delete(s.fetches, blob)
	<-f.done
	if f.err != nil {
		<-f.batch.done
		maps.DeleteFunc(s.fetches, func(_ artifact.Blob, other *fetch) bool { return other.batch == f.batch && other.err != nil })
		return nil, fetchError{f.batch.err}
	}
	if f.file == nil {
		return s.take(blob) // which fetches it once more if another process has trimmed it meanwhile
	}
	return f.file, nil
}

// close ends the fetches, and waits for them.
func (s *fileSet) close() {
	s.cancel(nil)
	s.batches.Wait()
	for _, f := range s.fetches {
		if f.file != nil {
			f.file.Close()
		}
	}
}

// startBatch starts fetching a blob, and the unopened ones that are neither in the cache nor under way.
func (s *fileSet) startBatch(awaited artifact.Blob) {
	b, built := &batch{done: make(chan struct{})}, s.built
	for _, blob := range append([]artifact.Blob{awaited}, s.blobs...) {
		if s.fetches[blob] == nil && (blob == awaited || s.unopened[blob] && !s.d.cache.Has(blob)) {
			s.fetches[blob] = &fetch{Blob: blob, batch: b, awaited: blob == awaited, done: make(chan struct{})}
			b.fetches = append(b.fetches, s.fetches[blob])
		}
	}
	s.batches.Go(func() {
		b.err = s.d.fetchAll(s.ctx, b.fetches, built)
		close(b.done)
		if b.err == nil {
			select { // trimming could remove a blob that is yet to be opened
			case <-s.allOpened:
			case <-s.ctx.Done():
			}
		}
		s.d.cache.Trim()
	})
}

// fetchAll makes the fetches in parallel, and ends each of them even if one fails.
func (d *Dispatcher) fetchAll(ctx context.Context, fetches []*fetch, built map[artifact.Digest][]byte) error {
	download := &meter{report: d.config.Progress}
	var wanted []artifact.Blob
	for _, f := range fetches {
		if _, ok := built[f.Digest]; !ok {
			download.total, wanted = download.total+f.Size, append(wanted, f.Blob)
		}
	}
	bases := d.basesOf(ctx, wanted)
	// They start in the order of use, except that a blob with more than one stream's
	// share of the bytes starts early, since it would otherwise end long after the rest.
	turn := func(f *fetch) int {
		if f.Size > download.total/int64(parallelDownloads()) {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(fetches[1:], func(a, b *fetch) int { return cmp.Compare(turn(a), turn(b)) })
	lost := make([]error, len(fetches))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDownloads())
	for i, f := range fetches {
		group.Go(func() error {
			defer close(f.done)
			if data, ok := built[f.Digest]; ok {
				f.file, f.err = d.cache.Put(ctx, f.Blob, bytes.NewReader(data))
			} else {
				f.file, f.err = d.download(ctx, f.Blob, bases(f.Blob), download)
			}
			// Linux pauses a process for milliseconds whenever its table of descriptors grows,
			// so a file stays open only if it is wanted now or the cache could not keep it.
			if f.err == nil && !f.awaited && d.cache.Has(f.Blob) {
				f.file.Close()
				f.file = nil
			}
			// Fetch the others too: the store learns that a blob is lost only when it is read,
			// and asks the next publisher only for those.
			if errors.Is(f.err, artifact.ErrNotFound) {
				lost[i] = f.err
				return nil
			}
			return f.err
		})
	}
	err := group.Wait()
	return cmp.Or(cmp.Or(lost...), err)
}

func (d *Dispatcher) download(ctx context.Context, blob artifact.Blob, bases []artifact.Blob, m *meter) (*os.File, error) {
	if len(bases) > 0 {
		if file, err := d.downloadPatch(ctx, blob, bases, m); err == nil {
			return file, nil
		}
	}
	r, err := d.config.Store.OpenBlob(ctx, blob)
	if err != nil {
		return nil, fmt.Errorf("fetch blob %s: %w", blob.Digest.Short(), err)
	}
	defer r.Close()
	return d.cache.Put(ctx, blob, io.TeeReader(r, m))
}

// A meter reports the bytes written to it as the progress of a download.
type meter struct {
	report func(task string, done, total int64)
	total  int64
	done   atomic.Int64
}

func (m *meter) Write(p []byte) (int, error) {
	m.report("fetching", m.done.Add(int64(len(p))), m.total)
	return len(p), nil
}
