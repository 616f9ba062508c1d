package precompile

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

// outagePause is how long misses skip an unreachable store, so that they
// do not each wait for it.
const outagePause = 30 * time.Second

// noteKey names the cache's note of what this machine last read for ref.
func (d *Dispatcher) noteKey(kind, ref string) string {
	return fmt.Sprintf("%s v1 %q %d %q", kind, d.config.StoreName, d.config.Revision, ref)
}

// remember keeps a code's state for [Config.AllowStale], or forgets it if the
// store lacks the code.
func (d *Dispatcher) remember(code artifact.Digest, state *artifact.State) {
	if d.config.StoreName == "" {
		return
	}
	var data []byte
	if !state.Code.Hash.IsZero() {
		saved := *state
		saved.Revision = 0 // so that the note is written only when the code has changed
		data, _ = json.Marshal(saved)
	}
	d.note(d.noteKey("state", code.String()), data)
}

// rememberRef keeps the code that ref stands for, which is zero if there is none.
func (d *Dispatcher) rememberRef(ref string, code artifact.Digest) {
	switch {
	case d.config.StoreName == "" || ref == code.String():
	case code.IsZero():
		d.note(d.noteKey("ref", ref), nil)
		d.note(d.noteKey("state", ref), nil) // ref may be a whole hash
	default:
		d.note(d.noteKey("ref", ref), []byte(code.String()))
	}
}

// note ignores errors: without the note there is only less to fall back on.
func (d *Dispatcher) note(key string, value []byte) { _ = d.cache.SetNote(key, value) }

func (d *Dispatcher) recall(ref string) *artifact.State {
	if !d.config.AllowStale || d.config.StoreName == "" {
		return nil
	}
	return d.lastSeen(ref)
}

// lastSeen returns the state that this machine last read for ref, or nil.
func (d *Dispatcher) lastSeen(ref string) *artifact.State {
	code := ref
	if hash := d.cache.Note(d.noteKey("ref", ref)); len(hash) > 0 {
		code = string(hash)
	}
	var state artifact.State
	if json.Unmarshal(d.cache.Note(d.noteKey("state", code)), &state) != nil || d.keys.CheckRef(ref, &state) != nil {
		return nil
	}
	return &state
}

func (d *Dispatcher) openOffline(ref string, cause error) (*Function, error) {
	state := d.recall(ref)
	if state == nil && d.config.AllowStale {
		return nil, fmt.Errorf("this machine has seen no entries for %q, and %w", ref, cause)
	}
	if state == nil {
		return nil, cause
	}
	if err := d.keys.CheckCode(&state.Code); err != nil {
		return nil, fmt.Errorf("%w, and %w", err, cause)
	}
	f := d.acquire(state.Code.Hash)
	f.code.CompareAndSwap(nil, &state.Code)
	f.goOffline(cause)
	return f, nil
}

// goOffline notes an outage, and falls back on the entries last seen if it may.
func (f *Function) goOffline(cause error) {
	if f.lastState().Code.Hash.IsZero() {
		if state := f.d.recall(f.hash.String()); state != nil {
			f.d.config.Log.Warn("using the entries that this machine last saw, which may be stale", "cause", cause)
			f.apply(state, 0) // older than any answer of the store
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.outage, f.outageEnd = cause, time.Now().Add(outagePause)
}

// offline returns the cause of a recent outage, or nil.
func (f *Function) offline() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Now().After(f.outageEnd) {
		return nil
	}
	return f.outage
}
