package precompile

import (
	"context"
	"io"
	"sync"
)

// A resource is opened by its first user, and closed once it is retired and has
// no user. A caller that chose it just before it was retired can still use it.
type resource[T io.Closer] struct {
	open    func(context.Context) (T, error)
	opening chan struct{}

	mu      sync.Mutex
	value   *T
	users   int
	retired bool
}

func newResource[T io.Closer](open func(context.Context) (T, error)) *resource[T] {
	return &resource[T]{open: open, opening: make(chan struct{}, 1)}
}

// acquire returns the value. If it succeeds, release must follow.
func (r *resource[T]) acquire(ctx context.Context) (T, error) {
	if value := r.use(nil); value != nil {
		return *value, nil
	}
	var value T
	err := lock(ctx, r.opening)
	if err != nil {
		return value, err
	}
	defer func() { <-r.opening }()
	if value := r.use(nil); value != nil {
		return *value, nil
	}
	value, err = r.open(ctx)
	if err == nil {
		r.use(&value)
	}
	return value, err
}

// use counts a user of the value, if there is one or it has just been opened.
func (r *resource[T]) use(opened *T) *T {
	r.mu.Lock()
	defer r.mu.Unlock()
	if opened != nil {
		r.value = opened
	}
	if r.value != nil {
		r.users++
	}
	return r.value
}

func (r *resource[T]) release() { r.change(func() { r.users-- }) }
func (r *resource[T]) retire()  { r.change(func() { r.retired = true }) }

func (r *resource[T]) change(apply func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	apply()
	if r.retired && r.users == 0 && r.value != nil {
		(*r.value).Close()
		r.value = nil
	}
}

// lock takes a mutex that a context can stop waiting for.
func lock(ctx context.Context, mutex chan<- struct{}) error {
	select {
	case mutex <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
