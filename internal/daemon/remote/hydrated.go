package remote

import (
	"context"
	"slices"
	"sync"
)

// maxHydrated is how many codes stay hydrated. Their child processes have a separate limit.
const maxHydrated = 64

// A function is what a dispatcher opens. All opens of a code return the same one, and each needs a Close.
type function interface {
	comparable
	Close()
}

// hydrated keeps the most recently used functions open.
type hydrated[F function] struct {
	index   func() uint64 // the replica's Raft index
	hydrate func(ctx context.Context, ref string) (F, error)

	mu   sync.Mutex
	uses []*use[F] // the oldest first; each owns one open of its function
}

// A use records that at a Raft index, ref resolved to function, which was up to date.
type use[F function] struct {
	function F
	ref      string
	index    uint64
	calls    int // in progress
}

// open returns a function that has every change which this replica has. It stays
// open until release is called.
func (h *hydrated[F]) open(ctx context.Context, ref string) (f F, release func(), err error) {
	index := h.index()
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.IndexFunc(h.uses, func(u *use[F]) bool { return u.ref == ref && u.index == index })
	if i < 0 {
		h.mu.Unlock()
		f, err = h.hydrate(ctx, ref)
		h.mu.Lock()
		if err != nil {
			return f, nil, err
		}
		i = slices.IndexFunc(h.uses, func(u *use[F]) bool { return u.function == f })
		if i < 0 {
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
	defer h.mu.Unlock()
	u.calls--
	for len(h.uses) > maxHydrated {
		i := slices.IndexFunc(h.uses, func(u *use[F]) bool { return u.calls == 0 })
		if i < 0 {
			return
		}
		h.uses[i].function.Close()
		h.uses = slices.Delete(h.uses, i, i+1)
	}
}
