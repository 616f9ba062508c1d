package precompile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/guard"
)

// ErrMiss is matched by the error of a call that no entry serves and that may
// not be compiled, and of a look-up that misses with [Query.DiffOnly].
var ErrMiss = errors.New("no entry matches")

// DefaultRecompileLimit is how many cache entries a code may have for one
// backend before it stops compiling.
const DefaultRecompileLimit = 8

// An Entry is a compiled program of type P, and when it applies.
type Entry[P any] struct {
	ID         artifact.Digest // entries with one ID are interchangeable
	Backend    string
	Target     artifact.Target
	Guards     *guard.Manager
	Program    P
	Annotation string
}

// A Query says how to look up.
type Query struct {
	Backend string // that a cache entry must have
	RunOnly bool   // accept any backend
	// DiffOnly runs only the diff guards of cache entries. It is unsafe: the
	// caller promises that some entry fits, and a miss is an error.
	DiffOnly bool
}

// A GuardError is a guard that could not give an answer.
type GuardError[P any] struct {
	Entry *Entry[P]
	Frame guard.Frame
	Index int  // in the entry's list
	Last  bool // whether that list has no later entry
	Err   error
}

func (e *GuardError[P]) Error() string {
	return fmt.Sprintf("the guards of entry %s: %v", e.Entry.ID.Short(), e.Err)
}

func (e *GuardError[P]) Unwrap() error { return e.Err }

// An ExtraState chooses among the compiled programs of one code. It is safe for
// concurrent use and takes no lock: look-ups read an immutable snapshot.
type ExtraState[P any] struct {
	host    artifact.Target
	onError func(*GuardError[P])
	current atomic.Pointer[snapshot[P]]
}

type snapshot[P any] struct {
	precompiled []*slot[P]     // in load order
	cached      []*slot[P]     // most recently used first
	shared      *guard.Manager // what all cache entries, past ones too, have in common
	frame       artifact.FrameState
	strategy    artifact.Strategy
}

type slot[P any] struct {
	Entry[P]
	fits bool
	diff atomic.Pointer[diffGuards]
}

type diffGuards struct{ shared, guards *guard.Manager }

// NewExtraState returns an empty state for programs that run on host. If
// onError is not nil, it is called before a look-up ends with a guard's error.
func NewExtraState[P any](host artifact.Target, onError func(*GuardError[P])) *ExtraState[P] {
	s := &ExtraState[P]{host: host, onError: onError}
	s.current.Store(new(snapshot[P]))
	return s
}

// Lookup returns the entry that serves a frame, or nil. It tries the precompile
// entries in load order, then the cache entries, and moves a hit among those to
// the front. The caller must not change the entry.
func (s *ExtraState[P]) Lookup(f *guard.Frame, q Query) (*Entry[P], error) {
	now := s.current.Load()
	for i, e := range now.precompiled {
		if !e.fits {
			continue
		}
		if ok, err := e.Guards.Check(f); err != nil {
			return nil, s.guardError(now.precompiled, i, f, err)
		} else if ok {
			return &e.Entry, nil
		}
	}
	for i, e := range now.cached {
		if !e.fits || !q.RunOnly && e.Backend != q.Backend {
			continue
		}
		guards := e.Guards
		if q.DiffOnly {
			guards = e.diffGuards(now.shared)
		}
		if ok, err := guards.Check(f); err != nil {
			return nil, s.guardError(now.cached, i, f, err)
		} else if ok {
			if i > 0 {
				s.moveToFront(now, i)
			}
			return &e.Entry, nil
		}
	}
	if q.DiffOnly {
		return nil, fmt.Errorf("%w by its diff guards", ErrMiss)
	}
	return nil, nil
}

// moveToFront gives up if another change came first; the order is only a hint.
func (s *ExtraState[P]) moveToFront(now *snapshot[P], i int) {
	next := *now
	next.cached = slices.Concat(now.cached[i:i+1], now.cached[:i], now.cached[i+1:])
	s.current.CompareAndSwap(now, &next)
}

func (e *slot[P]) diffGuards(shared *guard.Manager) *guard.Manager {
	d := e.diff.Load()
	if d == nil || d.shared != shared {
		d = &diffGuards{shared, e.Guards.Diff(shared)}
		e.diff.Store(d)
	}
	return d.guards
}

func (s *ExtraState[P]) guardError(list []*slot[P], i int, f *guard.Frame, err error) error {
	e := &GuardError[P]{Entry: &list[i].Entry, Frame: *f, Index: i, Last: i == len(list)-1, Err: err}
	if s.onError != nil {
		s.onError(e)
	}
	return e
}

// update applies change to a copy of the snapshot, and retries if another update came first.
func (s *ExtraState[P]) update(change func(*snapshot[P])) {
	for {
		now := s.current.Load()
		next := *now
		change(&next)
		if s.current.CompareAndSwap(now, &next) {
			return
		}
	}
}

// Load appends a precompile entry, unless one with its ID is there.
func (s *ExtraState[P]) Load(e Entry[P]) error {
	err := e.check()
	if err == nil {
		s.add([]Entry[P]{e}, nil)
	}
	return err
}

// Insert puts a cache entry in front, unless one with its ID is there.
func (s *ExtraState[P]) Insert(e Entry[P]) error {
	err := e.check()
	if err == nil {
		s.add(nil, []Entry[P]{e})
	}
	return err
}

func (e *Entry[P]) check() error {
	if e.ID.IsZero() || e.Guards == nil || e.Target.OS == "" {
		return errors.New("an entry needs an ID, guards and a target")
	}
	return nil
}

// add is Load and Insert for many valid entries, in order. It copies each list only once.
func (s *ExtraState[P]) add(precompiled, cached []Entry[P]) {
	s.update(func(next *snapshot[P]) {
		next.precompiled = slices.Concat(next.precompiled, s.newSlots(precompiled, next.precompiled))
		added := s.newSlots(cached, next.cached)
		for _, e := range added {
			next.shared = cmp.Or(next.shared, e.Guards).Shared(e.Guards)
		}
		slices.Reverse(added)
		next.cached = slices.Concat(added, next.cached)
	})
}

// newSlots makes a slot for each entry whose ID is not in a list.
func (s *ExtraState[P]) newSlots(entries []Entry[P], list []*slot[P]) (added []*slot[P]) {
	wanted := make(map[artifact.Digest]bool, len(entries))
	for i := range entries {
		wanted[entries[i].ID] = true
	}
	for _, e := range list {
		delete(wanted, e.ID)
	}
	for _, e := range entries {
		if wanted[e.ID] {
			delete(wanted, e.ID)
			added = append(added, &slot[P]{Entry: e, fits: e.Target.Fits(s.host) == nil})
		}
	}
	return added
}

// Invalidate removes an entry of either list. No look-up that starts later
// returns it, and its memory is reclaimed once the calls that hold it end.
func (s *ExtraState[P]) Invalidate(id artifact.Digest) { s.remove(map[artifact.Digest]bool{id: true}) }

func (s *ExtraState[P]) remove(ids map[artifact.Digest]bool) {
	gone := func(e *slot[P]) bool { return ids[e.ID] }
	s.update(func(next *snapshot[P]) {
		next.precompiled = slices.DeleteFunc(slices.Clone(next.precompiled), gone)
		next.cached = slices.DeleteFunc(slices.Clone(next.cached), gone)
	})
}

// Reset clears the precompile entries only.
func (s *ExtraState[P]) Reset() {
	s.update(func(next *snapshot[P]) { next.precompiled = nil })
}

// Entries lists the precompile and cache entries, each in the order they are tried.
func (s *ExtraState[P]) Entries() (precompiled, cached []Entry[P]) {
	now := s.current.Load()
	for _, e := range now.precompiled {
		precompiled = append(precompiled, e.Entry)
	}
	for _, e := range now.cached {
		cached = append(cached, e.Entry)
	}
	return precompiled, cached
}

// Compiles counts the cache entries of a backend that fit this host, to compare
// with a recompile limit.
func (s *ExtraState[P]) Compiles(backend string) int {
	n := 0
	for _, e := range s.current.Load().cached {
		if e.fits && e.Backend == backend {
			n++
		}
	}
	return n
}

// Observe adds to the frame state, and returns all that it has recorded.
func (s *ExtraState[P]) Observe(seen artifact.FrameState) (all artifact.FrameState) {
	s.update(func(next *snapshot[P]) {
		next.frame = next.frame.Merge(seen)
		all = next.frame
	})
	return all
}

// SetStrategy sets how the code, and what it calls, are served.
func (s *ExtraState[P]) SetStrategy(strategy artifact.Strategy) {
	s.update(func(next *snapshot[P]) { next.strategy = strategy })
}

type callerAction struct{}

// Enter returns the action for a call to this code, and the context for the
// calls that it makes. A code's own action, if set, overrides its callers'.
func (s *ExtraState[P]) Enter(ctx context.Context) (artifact.Action, context.Context) {
	strategy := s.current.Load().strategy
	action := strategy.Own
	if action == artifact.Default {
		action, _ = ctx.Value(callerAction{}).(artifact.Action)
	}
	if strategy.Calls != artifact.Default {
		ctx = context.WithValue(ctx, callerAction{}, strategy.Calls)
	}
	return action, ctx
}
