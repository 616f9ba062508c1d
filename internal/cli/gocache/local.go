package gocache

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/worker/cache"
)

const trimEvery = 10 * time.Minute

// An output is what an action made. Its exported fields are the note kept under the action's ID.
type output struct {
	artifact.Blob
	Time time.Time `json:"time"`
	path string
}

// local is this machine's copy of the cache. The go command opens outputs by
// path at any time, so the folder is trimmed only while no build holds its lock.
type local struct {
	cache *cache.Cache
	lock  *flock.Flock
	limit int64
	key   string       // as in [Config.Key]
	added atomic.Int64 // bytes
}

func openLocal(dir string, limit int64) (*local, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, "lock"), flock.SetPermissions(0o666)) // its mtime is the last trim
	l := &local{cache: cache.New(dir, limit), limit: cmp.Or(limit, cache.DefaultLimit), lock: lock}
	err = os.MkdirAll(dir, 0o777)
	if err == nil {
		err = l.lock.RLock()
	}
	if err == nil {
		err = unix.Access(dir, unix.W_OK) // the lock can be taken in a read-only folder
	}
	if err != nil {
		return nil, fmt.Errorf("the go command needs a cache folder that can be written; set --cache: %w", err)
	}
	return l, nil
}

func (l *local) close() {
	_ = l.lock.Unlock()
	// Trimming visits every file, which a small build should seldom wait for.
	last, err := os.Stat(l.lock.Path())
	if l.added.Load() < l.limit/64 && err == nil && time.Since(last.ModTime()) < trimEvery {
		return
	}
	if alone, _ := l.lock.TryLock(); alone {
		l.cache.Trim()
		_ = os.Chtimes(l.lock.Path(), time.Time{}, time.Now())
		_ = l.lock.Unlock()
	}
}

func (l *local) noteKey(action []byte) string {
	if l.key != "" {
		return fmt.Sprintf("go-scoped-action-v1 %q %s", l.key, action)
	}
	return "go-action-v1 " + string(action)
}

func (l *local) get(action []byte) (o output, ok bool) {
	if json.Unmarshal(l.cache.Note(l.noteKey(action)), &o) != nil {
		return o, false
	}
	err := l.locate(&o)
	return o, err == nil
}

// locate sets the path of a verified copy of an output.
func (l *local) locate(o *output) error {
	f, err := l.cache.Open(o.Blob)
	if err != nil {
		return err
	}
	o.path = f.Name()
	return f.Close()
}

// put stores an action's output. It reads body only if there is no copy yet.
func (l *local) put(ctx context.Context, action []byte, o output, body io.Reader) (output, error) {
	if l.locate(&o) != nil {
		f, err := l.cache.Put(ctx, o.Blob, body)
		if err != nil {
			return o, err
		}
		_ = f.Close()
		l.added.Add(o.Size)
		if err := l.locate(&o); err != nil {
			return o, err
		}
	}
	note, err := json.Marshal(o)
	if err != nil {
		return o, err
	}
	return o, l.cache.SetNote(l.noteKey(action), note)
}
