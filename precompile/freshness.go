package precompile

import (
	"maps"
	"slices"

	"github.com/artifactd/artifactd/artifact"
)

// This file decides which programs a function may serve. The invariant is:
//
//	A program is in the ExtraState only if the newest state read from the store
//	lists it, or it is local (compiled here and not published) and the function
//	has learned of no possible invalidation since its compile began.
//
// Reads and compiles run without f.mu, so each notes the moment at which it began,
// and its result is checked under f.mu: apply ignores a read that began before
// f.readBegan, and keep refuses a compile that began before f.localsDropped.
//
// A possible invalidation is a state whose Invalidated has grown, a replaced store,
// or an event from Watch. Each calls dropLocals, since the store cannot say whether
// it affects a program that the store does not have.

// A moment is a tick of the dispatcher's logical clock. Revisions cannot order reads:
// the store behind an address may be replaced by another, or by an older copy of itself.
type moment = uint64

func (d *Dispatcher) now() moment { return d.clock.Add(1) }

// apply installs the result of a read, unless a later read has been installed. It returns false
// if the store may have been replaced during the read; the caller must read again.
func (f *Function) apply(state *artifact.State, began moment) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !state.Code.Hash.IsZero() {
		f.acceptCode(&state.Code)
	}
	last := f.stored
	wentBack := last.History != "" && (state.History != last.History || state.Revision < last.Revision)
	switch {
	case began < f.readBegan:
		return true
	case wentBack && began < f.readEnded: // two reads that overlap may be answered in either order
		return false
	case wentBack: // the store was replaced, so equal revisions no longer mean equal entries
		f.dropAll()
	case state.Invalidated > last.Invalidated:
		f.dropLocals()
	}
	f.stored, f.readBegan, f.readEnded, f.outage = state, began, f.d.now(), nil
	f.reconsider()
	f.reconcile()
	return true
}

// reconcile makes the ExtraState match f.stored, apart from local programs. The caller holds f.mu.
func (f *Function) reconcile() {
	f.state.SetStrategy(f.stored.Strategy)
	var listed, gone []*program
	records := f.candidates()
	published, best := map[artifact.Digest]artifact.Revision{}, f.d.bestTargets(records)
	for _, r := range inAdmissionOrder(records) {
		if r.Target.Fits(f.d.host) == nil && best.betterThan(&r.Entry) == nil {
			p := &program{entry: r.Entry, id: r.ID(), published: r.Published}
			listed, published[p.id] = append(listed, p), p.published
		}
	}
	for id, p := range f.programs {
		if p.published == 0 {
			p.published = published[id] // if the store now lists the entry, this copy stays loaded
		} else if p.published != published[id] {
			gone = append(gone, p)
		}
	}
	f.drop(gone...)
	f.admit(listed...)
}

// keep offers later calls a program whose compile began at a moment. If it was published, it
// only takes the place of the store's copy, to save loading that. It can always serve its own call.
func (f *Function) keep(p *program, began moment, published bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fresh, listed := began > f.localsDropped, f.programs[p.id]
	switch {
	case fresh && !published && listed == nil:
		f.admit(p)
	case fresh && published && listed != nil && !listed.complete.Load():
		p.published = listed.published
		f.drop(listed)
		f.admit(p)
	default:
		p.retire()
	}
}

// dropLocals drops the local programs, and those still being compiled. The caller holds f.mu.
func (f *Function) dropLocals() {
	f.localsDropped = f.d.now()
	for _, p := range f.programs {
		if p.published == 0 {
			f.drop(p)
		}
	}
}

// dropAll drops every program, and ignores the reads under way. The caller holds f.mu.
func (f *Function) dropAll() {
	f.readBegan = f.d.now()
	f.dropLocals()
	f.drop(slices.Collect(maps.Values(f.programs))...)
}

func (f *Function) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}
