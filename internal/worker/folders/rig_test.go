package folders

import (
	"context"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service/embedded"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

var (
	must       = testcluster.Must
	eventually = testcluster.Eventually
)

// files maps paths to contents.
type files map[string]string

// A fleet is workers that share one embedded store.
type fleet struct {
	t     *testing.T
	store *embedded.Store
}

func newFleet(t *testing.T) *fleet {
	t.Parallel()
	store, err := embedded.Open(t.TempDir())
	must(t, err)
	return &fleet{t, store}
}

// snapshots returns the valid entries.
func (f *fleet) snapshots() []artifact.Record {
	all, err := f.store.Entries(f.t.Context(), artifact.OriginFilter{Label: "folder/kernels"}, 1000)
	must(f.t, err)
	return slices.DeleteFunc(all, func(r artifact.Record) bool { return r.Closed != 0 })
}

func (f *fleet) invalidate(root artifact.Edge) {
	_, err := f.store.Invalidate(f.t.Context(), artifact.Invalidation{Roots: []artifact.Edge{root}})
	must(f.t, err)
}

// serves checks what a new worker gets.
func (f *fleet) serves(want files) {
	f.t.Helper()
	w := f.worker()
	w.run(nil)
	w.has(want)
}

// A worker is one machine. It is also the store as that machine sees it, with faults and byte counts.
type worker struct {
	*embedded.Store
	t        *testing.T
	dir      string
	config   Config
	tools    map[string]string
	expected bool
	timing   timing
	up, down atomic.Int64

	readFault    func(artifact.Blob, io.Reader) io.Reader
	publishFault atomic.Pointer[error]
	onUpload     func()
	outage       func(context.Context) error

	mu       sync.Mutex
	warnings []string
	tally    artifact.Tally
}

func (f *fleet) worker() *worker {
	w := &worker{Store: f.store, t: f.t, dir: filepath.Join(f.t.TempDir(), "cache")}
	w.config = Config{
		Store: w, Job: "serve.py", StateDir: f.t.TempDir(),
		Warn: func(topic, message string) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.warnings = append(w.warnings, topic+": "+message)
		},
		Report: func(tally artifact.Tally) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.tally = tally
		},
	}
	w.timing = timing{
		poll: 10 * time.Millisecond, settle: time.Hour, restless: time.Hour, idle: time.Hour, busy: time.Hour,
		retry: 10 * time.Millisecond, patience: time.Minute,
	}
	f.t.Cleanup(func() { w.warned() })
	return w
}

// server returns a worker that publishes while its job runs.
func (f *fleet) server() *worker {
	w := f.worker()
	w.timing.settle = 50 * time.Millisecond
	return w
}

func (w *worker) Timeline(ctx context.Context, ref string, at artifact.Revision) (*artifact.State, error) {
	if w.outage != nil {
		return nil, w.outage(ctx)
	}
	return w.Store.Timeline(ctx, ref, at)
}

type counted struct {
	io.Reader
	io.Closer
	count *atomic.Int64
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.count.Add(int64(n))
	return n, err
}

func (w *worker) OpenBlob(ctx context.Context, blob artifact.Blob) (io.ReadCloser, error) {
	r, err := w.Store.OpenBlob(ctx, blob)
	if w.readFault != nil {
		return counted{w.readFault(blob, r), r, &w.down}, err
	}
	return counted{r, r, &w.down}, err
}

func (w *worker) Publish(ctx context.Context, p artifact.Publication, open artifact.BlobOpener) (artifact.Revision, error) {
	if err := w.publishFault.Load(); err != nil {
		return 0, *err
	}
	return w.Store.Publish(ctx, p, func(blob artifact.Blob) (io.ReadCloser, error) {
		if w.onUpload != nil {
			w.onUpload()
		}
		r, err := open(blob)
		return counted{r, r, &w.up}, err
	})
}

func (w *worker) newSharer() *Sharer {
	s := New(w.config)
	s.timing, s.host = w.timing, func() (map[string]string, error) { return map[string]string{"libc": "glibc 2.36"}, nil }
	w.t.Cleanup(func() { s.Close(context.Background(), false) })
	return s
}

// start shares the folder, as wrap does before a job.
func (w *worker) start() *Sharer {
	s := w.newSharer()
	if err := s.Share(w.t.Context(), Folder{Name: "kernels", Dir: w.dir, Tools: w.tools, Expected: w.expected}); err != nil {
		w.t.Error(err)
	}
	return s
}

// finish writes files and ends the job well.
func (w *worker) finish(s *Sharer, written files) {
	w.write(written)
	s.Close(w.t.Context(), true)
}

func (w *worker) run(written files) { w.finish(w.start(), written) }

func (w *worker) path(name string) string { return filepath.Join(w.dir, name) }

func (w *worker) write(written files) {
	for name, content := range written {
		must(w.t, os.MkdirAll(filepath.Dir(w.path(name)), 0o755))
		must(w.t, os.WriteFile(w.path(name), []byte(content), 0o644))
	}
}

func (w *worker) read() files {
	found := files{}
	must(w.t, filepath.WalkDir(w.dir+"/", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		found[path[len(w.dir)+1:]] = string(content)
		return err
	}))
	return found
}

// movedOut checks the files that restores have moved out of the way.
func (w *worker) movedOut(want files) {
	w.t.Helper()
	dirs, _ := filepath.Glob(filepath.Join(w.config.StateDir, "*.removed"))
	if len(dirs) != 1 {
		w.t.Fatalf("files were moved to %q", dirs)
	}
	(&worker{t: w.t, dir: dirs[0]}).has(want)
}

func (w *worker) has(want files) {
	w.t.Helper()
	if got := w.read(); !maps.Equal(got, want) {
		w.t.Fatalf("the folder has %.40q, not %.40q", got, want)
	}
}

// warned checks that the warnings since the last call match the patterns, one each.
func (w *worker) warned(patterns ...string) {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.EqualFunc(w.warnings, patterns, matches) {
		w.t.Errorf("the warnings are %q, not %q", w.warnings, patterns)
	}
	w.warnings = nil
}

func (w *worker) missed(cause artifact.MissCause) {
	w.t.Helper()
	if w.tally.Client != "folder" || w.tally.Hits != 0 || w.tally.Misses[cause] != 1 {
		w.t.Errorf("the tally is %+v, not a miss for the cause %s", w.tally, cause)
	}
}

func matches(text, pattern string) bool { return regexp.MustCompile(pattern).MatchString(text) }
