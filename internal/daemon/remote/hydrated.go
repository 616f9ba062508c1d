package remote

import (
	"context"
	"slices"
	"sync"
)

// maxHydrated is how many codes stay hydrated. Their children have a bound of their own.
const maxHydrated = 64

// A function is what a dispatcher opens: the same one for a code, until each open is closed.
type function interface {
	comparable
	Close()
}

// hydrated keeps the most recently used functions open.
type hydrated[F function] struct {
	index   func() uint64 // the replica's Raft index
	hydrate func(ctx context.Context, ref string) (F, error)

	// closing keeps a function from being closed between hydrate, which may return
	// an old one, and the counting of its call.
	closing sync.RWMutex
	mu      sync.Mutex
	uses    []*use[F] // the oldest first
}

// A use says that ref stood for a function, which was up to date, at a Raft index.
type use[F function] struct {
	function F
	ref      string
	index    uint64
	calls    int
}

// open returns a function that has every change which this replica has. It stays
// open until release is called.
func (h *hydrated[F]) open(ctx context.Context, ref string) (f F, release func(), err error) {
	h.closing.RLock()
	defer h.closing.RUnlock()
	index := h.index()
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.IndexFunc(h.uses, func(u *use[F]) bool { return u.ref == ref && u.index == index })
	if i < 0 {
		h.mu.Unlock()
		f, err = h.hydrate(ctx, ref)
		if h.mu.Lock(); err != nil {
			return f, nil, err
		}
		if i = slices.IndexFunc(h.uses, func(u *use[F]) bool { return u.function == f }); i < 0 {
			i, h.uses = len(h.uses), append(h.uses, &use[F]{function: f})
		} else {
			f.Close() // the use already holds it open
		}
	}
	u := h.uses[i]
	u.ref, u.index, u.calls = ref, index, u.calls+1
	h.uses = append(slices.Delete(h.uses, i, i+1), u)
	return u.function, func() { h.release(u) }, nil
}

// release ends a call, and closes the oldest idle functions that no longer fit.
func (h *hydrated[F]) release(u *use[F]) {
	h.mu.Lock()
	u.calls--
	crowded := len(h.uses) > maxHydrated
	h.mu.Unlock()
	if !crowded {
		return
	}
	h.closing.Lock()
	defer h.closing.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	excess := len(h.uses) - maxHydrated
	h.uses = slices.DeleteFunc(h.uses, func(u *use[F]) bool {
		if excess <= 0 || u.calls > 0 {
			return false
		}
		excess--
		u.function.Close()
		return true
	})
}
