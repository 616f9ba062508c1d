package precompile

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
)

const parallelDownloads = 8

// executable returns the resource that loads an entry. built may hold its blobs, or be nil.
func (d *Dispatcher) executable(entry *artifact.Entry, built map[artifact.Digest][]byte) *resource[Executable] {
	return newResource(func(ctx context.Context) (Executable, error) {
		defer func() { built = nil }() // from here on the blobs are mapped from the cache
		return d.load(ctx, entry, built)
	})
}

// load makes an entry ready to run. Blobs that the cache lacks come from built
// if they are there, and else from the store.
func (d *Dispatcher) load(ctx context.Context, entry *artifact.Entry, built map[artifact.Digest][]byte) (Executable, error) {
	refetched := map[artifact.Blob]bool{}
	for {
		files := d.files(ctx, entry.Blobs(), built)
		executable, err := d.config.Loader(entry, files.open)
		files.close()
		damaged, ok := errors.AsType[*exec.DamagedError](err)
		if !ok || refetched[damaged.Blob] {
			return executable, err
		}
		refetched[damaged.Blob] = true
		d.cache.Remove(damaged.Blob)
	}
}

// A fileSet opens the blobs of an entry or a source. On a warm start each comes
// straight from the cache. The first cache miss fetches all the missing blobs in
// parallel, and keeps them open so that trimming the cache cannot lose them.
type fileSet struct {
	d        *Dispatcher
	ctx      context.Context
	mu       sync.Mutex
	unopened map[artifact.Blob]bool
	built    map[artifact.Digest][]byte
	fetched  map[artifact.Blob]*os.File
}

func (d *Dispatcher) files(ctx context.Context, blobs []artifact.Blob, built map[artifact.Digest][]byte) *fileSet {
	s := &fileSet{d: d, ctx: ctx, unopened: map[artifact.Blob]bool{}, built: built, fetched: map[artifact.Blob]*os.File{}}
	for _, blob := range blobs {
		s.unopened[blob] = true
	}
	return s
}

// open returns a blob's file, which the caller closes.
func (s *fileSet) open(blob artifact.Blob) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.unopened, blob)
	if s.fetched[blob] == nil {
		if f, err := s.d.cache.Open(blob); err == nil {
			return f, nil
		}
		missing := []artifact.Blob{blob}
		for other := range s.unopened {
			if f, err := s.d.cache.Open(other); err == nil {
				f.Close()
			} else {
				missing = append(missing, other)
			}
		}
		clear(s.unopened)
		if err := s.fetch(missing); err != nil {
			return nil, err
		}
	}
	defer delete(s.fetched, blob)
	return s.fetched[blob], nil
}

func (s *fileSet) close() {
	for _, f := range s.fetched {
		f.Close()
	}
}

// fetch copies blobs into the cache, the largest first so that they end together.
func (s *fileSet) fetch(blobs []artifact.Blob) error {
	defer s.d.cache.Trim()
	slices.SortFunc(blobs, func(a, b artifact.Blob) int { return cmp.Compare(b.Size, a.Size) })
	download := &meter{report: s.d.config.Progress}
	for _, blob := range blobs {
		if _, ok := s.built[blob.Digest]; !ok {
			download.total += blob.Size
		}
	}
	files, lost := make([]*os.File, len(blobs)), make([]error, len(blobs))
	group, ctx := errgroup.WithContext(s.ctx)
	group.SetLimit(parallelDownloads)
	for i, blob := range blobs {
		group.Go(func() (err error) {
			if data, ok := s.built[blob.Digest]; ok {
				files[i], err = s.d.cache.Put(ctx, blob, bytes.NewReader(data))
			} else {
				files[i], err = s.d.download(ctx, blob, download)
			}
			// Fetch the others too: the store learns that a blob is lost only when it is read,
			// and asks the next publisher only for those.
			if errors.Is(err, artifact.ErrNotFound) {
				lost[i], err = err, nil
			}
			return err
		})
	}
	err := group.Wait()
	for i, f := range files {
		if f != nil {
			s.fetched[blobs[i]] = f
		}
	}
	return cmp.Or(cmp.Or(lost...), err)
}

func (d *Dispatcher) download(ctx context.Context, blob artifact.Blob, m *meter) (*os.File, error) {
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

// openSource reads the code with the compiler: from this machine if it holds
// the code, and else from the store.
func (f *Function) openSource(ctx context.Context) (Source, error) {
	if open := f.local.Load(); open != nil {
		source, err := (*open)()
		if err == nil && source.Code().Hash != f.hash {
			source.Close()
			return nil, fmt.Errorf("the source of code %s has changed since it was opened", f.hash.Short())
		}
		return source, err
	}
	if f.d.config.Compiler == nil {
		return nil, errors.New("there is no compiler to read the source")
	}
	code := f.Code()
	blobs := make([]artifact.Blob, len(code.Source))
	for i, file := range code.Source {
		blobs[i] = file.Blob
	}
	files := f.d.files(ctx, blobs, nil)
	defer files.close()
	source, err := f.d.config.Compiler.Open(code, files.open)
	if errors.Is(err, artifact.ErrNotFound) {
		return nil, fmt.Errorf("the store has lost the source of code %s; load its file again: %w", f.hash.Short(), err)
	}
	return source, err
}
