package precompile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/guard"
)

// A program is an entry whose blobs are fetched and loaded when it first runs.
type program struct {
	*resource[*loaded]
	entry     artifact.Entry
	id        artifact.Digest
	published artifact.Revision // of its record; 0 for a local program, which has none
	counted   atomic.Bool       // as a hit or a miss
	complete  atomic.Bool       // all its blobs are on this machine: it was built here, or has run
	trusted   atomic.Bool       // it was built here, or its signature has passed
}

// read returns the state of a code: the latest, or that of the pinned revision.
func (d *Dispatcher) read(ctx context.Context, ref string) (*artifact.State, error) {
	state, err := d.readUnchecked(ctx, ref)
	if err != nil {
		return nil, err
	}
	return state, untrusted(d.keys.CheckRef(ref, state))
}

func (d *Dispatcher) readUnchecked(ctx context.Context, ref string) (*artifact.State, error) {
	if at := d.config.Revision; at != 0 {
		state, err := d.config.Store.Timeline(ctx, ref, at)
		if err != nil {
			return nil, err
		}
		d.pinned.CompareAndSwap(nil, new(state.History))
		if *d.pinned.Load() != state.History {
			return nil, artifact.Refuse(artifact.Conflict, "revision %d was pinned before the store was replaced: pin a new one", at)
		}
		if state.Code.Hash.IsZero() {
			return nil, fmt.Errorf("code %s: %w", ref, artifact.ErrNotFound)
		}
		state.Entries = slices.DeleteFunc(state.Entries, func(r artifact.Record) bool { return !r.ValidAt(at) })
		state.Invalidated = 0 // later invalidations do not apply to a pinned revision
		return state, nil
	}
	code, err := artifact.ParseDigest(ref)
	if err != nil {
		code, err = d.config.Store.Resolve(ctx, ref)
	}
	if err != nil {
		return nil, err
	}
	return d.config.Store.State(ctx, code)
}

// hydrate brings the function up to date with the store.
func (f *Function) hydrate(ctx context.Context) error {
	for {
		began := f.d.now()
		state, err := f.d.read(ctx, f.hash.String())
		if errors.Is(err, artifact.ErrNotFound) {
			state = new(artifact.State)
		} else if err != nil {
			return err
		}
		if f.apply(state, began) {
			f.d.remember(f.hash, f.lastState())
			return nil
		}
	}
}

// A variantKey is equal for entries that differ only in their target.
type variantKey struct {
	kind            artifact.Kind
	backend, guards string
}

func variantOf(e *artifact.Entry) variantKey { return variantKey{e.Kind, e.Backend, string(e.Guards)} }

// bestTargets holds, for each variant, the target that makes most use of this host.
type bestTargets map[variantKey]*artifact.Target

func (d *Dispatcher) bestTargets(records []artifact.Record) bestTargets {
	best := bestTargets{}
	for i := range records {
		e := &records[i].Entry
		if key := variantOf(e); e.Target.Fits(d.host) == nil && (best[key] == nil || len(e.Target.Features) > len(best[key].Features)) {
			best[key] = &e.Target
		}
	}
	return best
}

// betterThan returns the best target of e's variant, or nil if e's own is as good.
func (b bestTargets) betterThan(e *artifact.Entry) *artifact.Target {
	if target := b[variantOf(e)]; target != nil && len(target.Features) > len(e.Target.Features) {
		return target
	}
	return nil
}

func parseEntry(e *artifact.Entry, code artifact.Digest) (*guard.Manager, error) {
	if err := e.Validate(); err != nil {
		return nil, err
	}
	if e.Code != code {
		return nil, fmt.Errorf("the entry belongs to code %s, not %s", e.Code.Short(), code.Short())
	}
	return guard.Parse(e.Guards)
}

// admit adds the programs that the ExtraState lacks, in one step. The caller holds f.mu.
func (f *Function) admit(programs ...*program) {
	var precompiled, cached []Entry[*program]
	for _, p := range programs {
		if f.programs[p.id] != nil {
			continue
		}
		if p.resource == nil {
			p.resource = f.d.executable(&p.entry, nil)
		}
		guards, err := parseEntry(&p.entry, f.hash)
		if err != nil {
			f.d.config.Log.Warn("refused a stored entry", "entry", p.id.Short(), "cause", err)
		}
		if err != nil || f.closed.Load() {
			p.retire()
			continue
		}
		f.programs[p.id] = p
		e := Entry[*program]{p.id, p.entry.Backend, p.entry.Target, guards, p, p.entry.Annotation}
		if p.entry.Kind == artifact.Precompiled {
			precompiled = append(precompiled, e)
		} else {
			cached = append(cached, e)
		}
	}
	f.state.add(precompiled, cached)
}

// drop undoes admit. The caller holds f.mu.
func (f *Function) drop(programs ...*program) {
	ids := map[artifact.Digest]bool{}
	for _, p := range programs {
		ids[p.id] = true
	}
	f.state.remove(ids)
	for _, p := range programs {
		delete(f.programs, p.id)
		p.retire()
	}
}

// discard drops p, if it is still there.
func (f *Function) discard(p *program) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.programs[p.id] == p {
		f.drop(p)
	}
}

// lastState returns what the function last read from the store.
func (f *Function) lastState() *artifact.State {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.stored
}
