package folders

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/signing"
)

// A Store is a cluster's client or the embedded store.
type Store interface {
	Timeline(ctx context.Context, ref string, at artifact.Revision) (*artifact.State, error)
	Entries(ctx context.Context, filter artifact.OriginFilter, limit int) ([]artifact.Record, error)
	OpenBlob(ctx context.Context, blob artifact.Blob) (io.ReadCloser, error)
	Publish(ctx context.Context, p artifact.Publication, open artifact.BlobOpener) (artifact.Revision, error)
	Invalidate(ctx context.Context, inv artifact.Invalidation) (*artifact.Fallout, error)
	Claim(ctx context.Context, claim artifact.Claim) (artifact.Lease, error)
}

// A Folder is a cache folder, and the name under which workers share it.
type Folder struct {
	Name, Dir string
	Tools     map[string]string // versions that go into the key; see [Tools]
	// Expected says that a cold job is sure to write to the folder, however long it takes to begin.
	Expected bool
}

// Config is what all the folders of one job have in common. Warn, Report and Log may be nil.
type Config struct {
	Store    Store
	Keys     signing.Keys
	ScopeKey string // differs between jobs that must not use or publish each other's files
	Job      string
	Depends  []string      // names whose invalidation drops the job's snapshots
	Wait     time.Duration // for other workers' builds, in all; 0 turns leases off
	StateDir string        // where this machine records which files of each folder are shared

	Warn   func(topic, message string) // called at most once for each topic
	Report func(artifact.Tally)        // the caller passes it on to the store
	Log    *slog.Logger                // says at level Info what was restored, awaited or missed
}

// timing holds the delays, so that tests can shorten them.
type timing struct {
	poll     time.Duration // between two scans of a small folder
	settle   time.Duration // without a change, before a folder is published
	restless time.Duration // until a file that never settles is left out
	idle     time.Duration // without a change, before a builder that uses no CPU is taken to be done
	busy     time.Duration // the same for one that uses it
	retry    time.Duration // after the first failure to publish
	patience time.Duration // for a store that makes no progress
}

// A Sharer shares the folders of one job. It is safe for concurrent use.
type Sharer struct {
	config Config
	timing timing
	host   func() (map[string]string, error)
	warned sync.Map // of topics
	job    atomic.Pointer[job]
	// prepared has the real paths of the folders that were made to fit this job's key.
	prepared sync.Map

	closing  context.Context // ends when Close is called
	close    context.CancelFunc
	aborted  context.Context // ends when Close has no time left
	abort    context.CancelFunc
	watchers sync.WaitGroup
	// succeeded is set before closing ends.
	succeeded atomic.Bool
	stopping  atomic.Bool

	mu        sync.Mutex        // held through Share
	folders   map[string]*share // by real path
	waited    time.Duration     // for builders, so far
	builds    bool              // the job has taken the lease on some folder
	downUntil time.Time         // so that an outage delays the job once, not once for each folder
}

type job struct {
	pid     int
	started time.Time
}

// New returns a Sharer, which must be closed.
func New(config Config) *Sharer {
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	config.Store = signedStore{config.Store, config.Keys}
	s := &Sharer{
		config:  config,
		folders: map[string]*share{},
		host:    sync.OnceValues(func() (map[string]string, error) { return describeHost("/") }),
		timing: timing{
			poll: 500 * time.Millisecond, settle: 3 * time.Second, restless: 30 * time.Second,
			idle: 10 * time.Second, busy: time.Minute, retry: 5 * time.Second, patience: 10 * time.Second,
		},
	}
	s.aborted, s.abort = context.WithCancel(context.Background())
	s.closing, s.close = context.WithCancel(s.aborted)
	return s
}

// Share fills a folder from the store, and publishes what is added to it until Close. If another worker is
// building the folder, it waits first. It fails only if the folder's name or path is unusable, or ctx ends.
// Share a job's folders one after another, in the same order on every worker.
func (s *Sharer) Share(ctx context.Context, folder Folder) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing.Err() != nil {
		return errors.New("the job has ended")
	}
	if err := CheckName(folder.Name); err != nil {
		return err
	}
	dir, err := makeFolder(folder.Dir, s.config.StateDir)
	if err != nil {
		return fmt.Errorf("folder %s: %w", folder.Name, err)
	}
	for _, other := range s.folders {
		if other.dir == dir {
			return nil
		} else if other.key.name == folder.Name {
			return fmt.Errorf("folder %s is both %s and %s", folder.Name, other.dir, dir)
		}
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.closing, cancel)()
	host, err := s.host()
	f := &share{Sharer: s, dir: dir, key: newKey(folder, host, s.config.Depends), expected: folder.Expected}
	var w *watcher
	if err == nil {
		w, err = f.start(ctx)
	}
	if err != nil {
		f.building.release(false)
		if ctx.Err() == nil {
			f.warn("is not shared", err)
		}
		return context.Cause(ctx)
	}
	s.folders[dir] = f
	s.watchers.Go(w.run)
	return nil
}

// Separates reports whether a real path is in a folder from which the files of other scopes and keys have been removed.
func (s *Sharer) Separates(path string) (found bool) {
	for dir := range s.prepared.Range {
		found = found || strings.HasPrefix(path+"/", dir.(string)+"/")
	}
	return found
}

// JobStarted names the job's first process.
func (s *Sharer) JobStarted(pid int) { s.job.Store(&job{pid, time.Now()}) }

// JobStopping says that the job has been told to stop. It may now kill a compiler halfway and still
// succeed, so nothing is published that has not settled yet.
func (s *Sharer) JobStopping() { s.stopping.Store(true) }

// Close publishes what is left, and gives up the leases. Unless the job succeeded,
// it publishes only what had settled before.
func (s *Sharer) Close(ctx context.Context, succeeded bool) {
	defer s.abort()
	defer context.AfterFunc(ctx, s.abort)()
	s.succeeded.Store(succeeded && !s.stopping.Load())
	s.close()
	s.mu.Lock() // waits for a Share that is under way
	defer s.mu.Unlock()
	s.watchers.Wait()
}

// warn reports the first failure of the store, and the first of any other kind.
func (f *share) warn(what string, err error) {
	topic := "folder"
	if errors.As(err, new(storeError)) {
		topic = "store"
	}
	if _, repeated := f.warned.LoadOrStore(topic, true); !repeated && f.config.Warn != nil {
		f.config.Warn(topic, fmt.Sprintf("folder %s %s: %v", f.key.name, what, err))
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
