package exec

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/artifactd/artifactd/exec/internal/native"
	"github.com/artifactd/artifactd/internal/system/memory"
)

// ErrTooManyBlocked is matched by the error of an await that would block more than
// 1,024 of a runtime's tasks at once, or for which the system has no more threads.
var ErrTooManyBlocked = errors.New("too many awaits are blocked at once: the limit is " +
	strconv.Itoa(native.MaxBlocked) + ", or as many as the system has threads for")

// A Future is a [Token], a [Value] or a [Group]. It lives outside Go's heap until
// its last reference is dropped, and any use after that panics.
type Future interface {
	AddRef(n int)
	DropRef(n int)
	Err() error
	Await(ctx context.Context) error
	AndThen(continuation func(error))

	subscribe(notify func(error))
}

// future counts Go's references itself, and holds one of C's while it has any.
// So a miscount is a panic and never a use after free.
type future struct {
	rt     *Runtime
	object native.Object
	refs   atomic.Int64
}

// AddRef adds n references.
func (f *future) AddRef(n int) {
	if n < 0 {
		panic("exec: a negative number of references")
	}
	for {
		refs := f.refs.Load()
		if refs <= 0 {
			panic("exec: use of a future after its last reference was dropped")
		}
		if f.refs.CompareAndSwap(refs, refs+int64(n)) {
			return
		}
	}
}

// DropRef drops n references.
func (f *future) DropRef(n int) {
	if n < 0 {
		panic("exec: a negative number of references")
	}
	switch refs := f.refs.Add(int64(-n)); {
	case refs < 0:
		panic("exec: more references dropped than a future has")
	case refs == 0 && n > 0:
		f.object.DropRef()
	}
}

// hold keeps the object alive until the returned function is called.
func (f *future) hold() (release func()) {
	f.AddRef(1)
	return func() { f.DropRef(1) }
}

// Err returns the cause of a failure, or nil while there has been none.
func (f *future) Err() error {
	defer f.hold()()
	return f.object.Err()
}

func (f *future) subscribe(notify func(error)) {
	defer f.hold()()
	f.object.Subscribe(notify)
}

// AndThen runs continuation as a task, with the error, once the future is complete.
func (f *future) AndThen(continuation func(error)) {
	f.subscribe(func(err error) { f.rt.pool.Submit(func() { continuation(err) }) })
}

// Await blocks until the future is complete or ctx ends, and returns the error.
// A task that waits here lets another task compute meanwhile.
func (f *future) Await(ctx context.Context) (err error) {
	done := make(chan error, 1)
	f.subscribe(func(err error) { done <- err })
	if len(done) > 0 {
		return <-done
	}
	waited := native.Block(func() {
		select {
		case err = <-done:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	})
	if !waited {
		return ErrTooManyBlocked
	}
	return err
}

// A promise is a future that its producer completes.
type promise struct {
	future
	completed atomic.Bool
}

func (p *promise) init(rt *Runtime, bytes int) bool {
	var ok bool
	p.rt = rt
	p.object, ok = native.NewValue(bytes)
	p.refs.Store(2)
	return ok
}

// Complete makes it ready, or failed if err is not nil, and drops the producer's
// reference. A second call panics.
func (p *promise) Complete(err error) {
	defer p.hold()()
	if p.completed.Swap(true) {
		panic("exec: a token or value was completed twice")
	}
	p.object.Complete(err)
	p.DropRef(1)
}

// A Token says that some work is done. It starts with two references: one for
// the consumer, and one that Complete drops.
type Token struct{ promise }

// NewToken returns a pending token.
func (rt *Runtime) NewToken() *Token {
	t := new(Token)
	if !t.init(rt, 0) {
		panic("exec: out of memory")
	}
	return t
}

// Completion turns t into a channel that receives its error, and consumes one reference.
func (t *Token) Completion() <-chan error {
	done := make(chan error, 1)
	t.subscribe(func(err error) { done <- err })
	t.DropRef(1)
	return done
}

// A Value is a token with storage.
type Value struct {
	promise
	size int
}

// NewValue returns a pending value with size bytes of zeros, aligned for any type.
func (rt *Runtime) NewValue(size int) (*Value, error) {
	v := &Value{size: size}
	if memory.Check(int64(size)) != nil || !v.init(rt, size) {
		return nil, fmt.Errorf("a value of %d bytes cannot be allocated", size)
	}
	return v, nil
}

// Storage returns the value's bytes, or its error if it has failed. The producer
// writes them before Complete. They are valid while the caller holds a reference.
func (v *Value) Storage() ([]byte, error) {
	defer v.hold()()
	if err := v.object.Err(); err != nil {
		return nil, err
	}
	return v.object.Storage(v.size), nil
}

// Extract copies the value to dst once it is ready, and consumes one reference.
// The channel then receives nil, or else the value's error with dst untouched.
func (v *Value) Extract(dst []byte) <-chan error {
	done := make(chan error, 1)
	v.subscribe(func(err error) {
		if err == nil && len(dst) < v.size {
			err = fmt.Errorf("a value of %d bytes does not fit in %d", v.size, len(dst))
		}
		if err == nil {
			copy(dst, v.object.Storage(v.size))
		}
		v.DropRef(1)
		done <- err
	})
	return done
}

// A Group is complete when a fixed number of tokens have been added and all are
// complete, even if one has failed. Its error is that of the first to fail. It
// starts with one reference.
type Group struct{ future }

// NewGroup returns a group of size tokens.
func (rt *Runtime) NewGroup(size int) *Group {
	g := &Group{future{rt: rt, object: native.NewGroup(size)}}
	g.refs.Store(1)
	return g
}

// Add adds a token and returns its rank: 0 for the first. It takes no reference
// from the caller, and panics if the group is full.
func (g *Group) Add(token *Token) int {
	defer g.hold()()
	defer token.hold()()
	rank := g.object.Add(token.object)
	if rank < 0 {
		panic("exec: more tokens added to a group than its size")
	}
	return rank
}

// Execute runs task on the runtime once everything in after is complete, and
// returns a token, with one reference for the caller, that gets the task's error.
// If one of after fails, or ctx ends first, the task does not run and the token
// fails with that cause.
func (rt *Runtime) Execute(ctx context.Context, task func(context.Context) error, after ...Future) *Token {
	token := rt.NewToken()
	var claimed atomic.Bool // set by whichever comes first: the task or the end of ctx
	stop := context.AfterFunc(ctx, func() {
		if !claimed.Swap(true) {
			token.Complete(context.Cause(ctx))
		}
	})
	start := func(err error) {
		stop()
		if claimed.Swap(true) {
			return
		}
		if err == nil {
			err = context.Cause(ctx)
		}
		if err == nil {
			err = task(ctx)
		}
		token.Complete(err)
	}
	var mu sync.Mutex
	var first error
	pending := len(after) + 1
	arrive := func(err error) {
		mu.Lock()
		defer mu.Unlock()
		if first == nil {
			first = err
		}
		pending--
		if pending == 0 {
			rt.pool.Submit(func() { start(first) })
		}
	}
	for _, f := range after {
		f.subscribe(arrive)
	}
	arrive(nil)
	return token
}
