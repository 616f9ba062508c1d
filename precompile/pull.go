package precompile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/worker/cache"
)

// PullOptions say what [Dispatcher.Pull] fetches.
type PullOptions struct {
	// Targets, if there are any, limits the entries to those that one of these machines can run.
	Targets []artifact.Target
	// Source also fetches the source, which a miss needs. It is fetched
	// anyway if no entry could serve a call on one of the targets, or on this machine.
	Source bool
}

// A PullResult says what [Dispatcher.Pull] left in the cache.
type PullResult struct {
	Code       artifact.Digest
	Entries    int
	Source     bool
	Blobs      []artifact.Blob // each once
	Downloaded int64           // the bytes of those that the cache lacked
}

// Pull copies the blobs of a code's entries into the cache, and then records the entries for
// [Config.AllowStale]. It takes those of every target, since the cache may be copied to
// another machine. It fails if the cache does not keep them all.
func (d *Dispatcher) Pull(ctx context.Context, ref string, opts PullOptions) (*PullResult, error) {
	state, err := d.read(ctx, ref)
	if errors.Is(err, artifact.ErrNotFound) {
		d.rememberRef(ref, artifact.Digest{})
	}
	if err != nil {
		return nil, err
	}
	if err := d.keys.CheckCode(&state.Code); err != nil {
		return nil, untrusted(err)
	}
	state.Entries = d.keys.TrustedEntries(state.Entries, state.Code.Hash)
	result := d.planPull(state, opts)
	if size, limit := totalSize(result.Blobs), cmp.Or(d.config.CacheSize, cache.DefaultLimit); size > limit {
		return nil, fmt.Errorf("it takes %d bytes, and the cache's size is %d", size, limit)
	}
	missing := d.cache.Missing(result.Blobs)
	result.Downloaded = totalSize(missing)
	files := d.files(ctx, missing, nil)
	defer files.close()
	for _, blob := range missing {
		f, err := files.open(blob)
		if err != nil {
			return nil, err
		}
		f.Close()
	}
	files.close() // which waits for the cache to be trimmed
	if len(d.cache.Missing(result.Blobs)) > 0 {
		return nil, fmt.Errorf("the cache in %s did not keep it: the folder is read-only, or it or its disk is full", d.config.CacheDir)
	}
	d.remember(state.Code.Hash, state)
	d.rememberRef(ref, state.Code.Hash)
	if d.config.Revision == 0 { // a state has the present names, whatever is pinned
		for _, name := range state.Names {
			d.rememberRef(name, state.Code.Hash)
		}
	}
	return result, nil
}

func (d *Dispatcher) planPull(state *artifact.State, opts PullOptions) *PullResult {
	result := &PullResult{Code: state.Code.Hash}
	for _, r := range state.Entries {
		if len(opts.Targets) == 0 || slices.ContainsFunc(opts.Targets, func(t artifact.Target) bool { return r.Target.Fits(t) == nil }) {
			result.Entries++
			result.Blobs = append(result.Blobs, r.Blobs()...)
		}
	}
	machines := opts.Targets
	if len(machines) == 0 {
		machines = []artifact.Target{d.host}
	}
	needsSource := slices.ContainsFunc(machines, func(machine artifact.Target) bool { return !d.mayHit(state, machine) })
	if opts.Source || needsSource {
		for _, file := range state.Code.Source {
			result.Blobs, result.Source = append(result.Blobs, file.Blob), true
		}
	}
	slices.SortFunc(result.Blobs, func(a, b artifact.Blob) int { return slices.Compare(a.Digest[:], b.Digest[:]) })
	result.Blobs = slices.Compact(result.Blobs)
	return result
}

// mayHit reports whether an entry could serve a call on a machine, given the right inputs.
func (d *Dispatcher) mayHit(state *artifact.State, machine artifact.Target) bool {
	return state.Strategy.Own != artifact.Skip && slices.ContainsFunc(state.Entries, func(r artifact.Record) bool {
		anyBackend := r.Kind == artifact.Precompiled || state.Strategy.Own == artifact.RunOnly
		return r.Target.Fits(machine) == nil && (anyBackend || r.Backend == d.backend)
	})
}

func totalSize(blobs []artifact.Blob) (total int64) {
	for _, blob := range blobs {
		total += blob.Size
	}
	return total
}
