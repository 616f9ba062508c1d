package precompile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/guard"
)

// A moment orders what one dispatcher does. Revisions cannot: the store behind
// an address may be replaced by another, or by an older copy of itself.
type moment = uint64

func (d *Dispatcher) now() moment { return d.clock.Add(1) }

// A program is an entry whose blobs are fetched and loaded when it first runs.
type program struct {
	*resource[Executable]
	entry     artifact.Entry
	id        artifact.Digest
	published artifact.Revision // of its record; 0 if it was compiled here, and no state has listed it yet
	served    atomic.Bool       // it has been counted as a hit or a miss

	// For an entry that was compiled here:
	began    artifact.Revision // that the compile saw
	started  moment
	accepted moment // when the store took it, or 0
}

// read returns the state of a code in the dispatcher's world.
func (d *Dispatcher) read(ctx context.Context, ref string) (*artifact.State, error) {
	if at := d.config.Revision; at != 0 {
		state, err := d.config.Store.Timeline(ctx, ref, at)
		if err != nil {
			return nil, err
		}
		if state.Code.Hash.IsZero() {
			return nil, fmt.Errorf("code %s: %w", ref, artifact.ErrNotFound)
		}
		state.Entries = slices.DeleteFunc(state.Entries, func(r artifact.Record) bool { return !r.ValidAt(at) })
		state.Invalidated = 0 // nothing changes in a pinned world
		return state, nil
	}
	code, err := artifact.ParseDigest(ref)
	if err != nil {
		if code, err = d.config.Store.Resolve(ctx, ref); err != nil {
			return nil, err
		}
	}
	return d.config.Store.State(ctx, code)
}

// hydrate brings the function up to date with the store.
func (f *Function) hydrate(ctx context.Context) error {
	for {
		asked := f.d.now()
		state, err := f.d.read(ctx, f.hash.String())
		if errors.Is(err, artifact.ErrNotFound) {
			state = new(artifact.State)
		} else if err != nil {
			return err
		}
		if f.apply(state, asked) {
			f.d.remember(f.hash, f.world())
			return nil
		}
	}
}

// apply makes the ExtraState mirror a state that was asked for at a moment,
// unless it has a later one. It reports false if only another read can tell.
func (f *Function) apply(state *artifact.State, asked moment) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !state.Code.Hash.IsZero() {
		f.code.CompareAndSwap(nil, &state.Code)
	}
	known := f.stored
	switch {
	case asked < f.asked:
		return true
	case known.History == "" || state.History == known.History && state.Revision >= known.Revision:
	case asked < f.applied:
		return false
	default: // equal revisions no longer mean equal entries
		f.doubted = f.d.now()
		f.dropAll()
	}
	f.stored, f.asked, f.applied, f.outage = state, asked, f.d.now(), nil
	f.reconcile()
	return true
}

// trusts reports whether an entry that was compiled here may serve although the
// store does not list it. The caller holds f.mu.
func (f *Function) trusts(p *program) bool {
	return f.stored.Invalidated <= p.began && f.doubted < p.started && (p.accepted == 0 || f.asked < p.accepted)
}

func (f *Function) reconcile() {
	f.state.SetStrategy(f.stored.Strategy)
	var order []*program
	wanted := map[artifact.Digest]artifact.Revision{}
	for _, r := range f.stored.Entries {
		if r.Target.Fits(f.d.host) == nil && f.d.betterTarget(&r.Entry, f.stored.Entries) == nil {
			p := &program{entry: r.Entry, id: r.ID(), published: r.Published}
			order, wanted[p.id] = append(order, p), p.published
		}
	}
	for id, p := range f.programs {
		published, found := wanted[id]
		if p.published == 0 && f.stored.Invalidated <= p.began && (found || f.trusts(p)) {
			p.published = published // what was compiled here stays loaded once the store has it
		} else if !found || published != p.published {
			f.drop(p)
		}
	}
	for _, p := range order {
		if f.programs[p.id] != nil {
			continue
		}
		if err := f.admit(p); err != nil {
			f.d.config.Log.Warn("refused a stored entry", "entry", p.id.Short(), "cause", err)
		}
	}
}

// betterTarget returns the target of an entry that is the same variant as e and
// makes more use of this host, or nil.
func (d *Dispatcher) betterTarget(e *artifact.Entry, records []artifact.Record) *artifact.Target {
	for i := range records {
		r := &records[i]
		if len(r.Target.Features) > len(e.Target.Features) && r.Kind == e.Kind && r.Backend == e.Backend &&
			r.Target.Fits(d.host) == nil && bytes.Equal(r.Guards, e.Guards) {
			return &r.Target
		}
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

// admit adds p to the ExtraState. The caller holds f.mu.
func (f *Function) admit(p *program) error {
	guards, err := parseEntry(&p.entry, f.hash)
	if err != nil {
		return err
	}
	if p.resource == nil {
		p.resource = f.d.executable(&p.entry)
	}
	if f.closed.Load() {
		p.retire()
		return nil
	}
	f.programs[p.id] = p
	e := Entry[*program]{p.id, p.entry.Backend, p.entry.Target, guards, p, p.entry.Annotation}
	if p.entry.Kind == artifact.Precompiled {
		return f.state.Load(e)
	}
	return f.state.Insert(e)
}

// drop undoes admit. The caller holds f.mu.
func (f *Function) drop(p *program) {
	f.state.Invalidate(p.id)
	delete(f.programs, p.id)
	p.retire()
}

// discard drops p, if it is still there.
func (f *Function) discard(p *program) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.programs[p.id] == p {
		f.drop(p)
	}
}

// dropAll drops every entry. The caller holds f.mu.
func (f *Function) dropAll() {
	for _, p := range f.programs {
		f.drop(p)
	}
}

// world returns what the function last read from the store.
func (f *Function) world() *artifact.State {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.stored
}
