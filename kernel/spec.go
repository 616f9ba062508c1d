package kernel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/artifact/dim"
)

// A Spec is one fusion group, independent of any device, with
// the kernels that have been compiled for it. It is safe for concurrent use.
type Spec struct {
	key     artifact.Digest
	root    *Node
	inputs  []*Node
	symbols int
	random  bool

	mu      sync.Mutex
	kernels map[string]*compilation
}

// NewSpec describes the graph that computes root. Its [Input] nodes must be numbered
// from 0 without gaps.
func NewSpec(root *Node) (*Spec, error) {
	s := &Spec{key: artifact.Sum([]byte(Dump(root))), root: root, kernels: map[string]*compilation{}}
	for _, n := range Order(root) {
		if n.Op == Input {
			s.inputs = append(s.inputs, n)
		}
		s.random = s.random || n.Op == Random
		for _, e := range slices.Concat(n.Shape, n.Dims) {
			if symbols := e.Symbols(); len(symbols) > 0 {
				s.symbols = max(s.symbols, slices.Max(symbols)+1)
			}
		}
	}
	slices.SortFunc(s.inputs, func(a, b *Node) int { return cmp.Compare(a.Index, b.Index) })
	for i, input := range s.inputs {
		if input.Index != i {
			return nil, fmt.Errorf("a spec's input %d is missing or repeated", min(i, input.Index))
		}
	}
	return s, nil
}

// Key is a hash of the graph, so equal groups have equal keys in every model.
func (s *Spec) Key() artifact.Digest { return s.key }

// Graph returns the node that the group computes.
func (s *Spec) Graph() *Node { return s.root }

// TensorInputs returns the graph's [Input] nodes, in order.
func (s *Spec) TensorInputs() []*Node { return s.inputs }

// NumInputs counts all that a kernel is given: the tensors, and one integer for each symbol.
func (s *Spec) NumInputs() int { return len(s.inputs) + s.symbols }

// HasRandom reports whether any node of the graph draws random numbers.
func (s *Spec) HasRandom() bool { return s.random }

// Fallback computes the group without a kernel.
func (s *Spec) Fallback(ctx context.Context, with Bindings) (artifact.Tensor, error) {
	results, err := Interpret(ctx, with, s.root)
	if err != nil {
		return artifact.Tensor{}, err
	}
	return results[0], nil
}

// An ArgSpec is what a kernel is specialised on.
type ArgSpec struct {
	Device  string
	Tensors []TensorDesc
	// Sizes gives the value that the kernel assumes for each symbol, or -1 for none.
	Sizes []int64
}

// A TensorDesc describes one tensor argument.
type TensorDesc struct {
	DType artifact.DType
	// Contiguous is true for row-major order, and false for an order that the
	// device's code generator has chosen, such as packed weights.
	Contiguous bool
}

// Compiled is a kernel for one [ArgSpec].
type Compiled struct {
	Library []byte // a shared object, or an object file to link into one
	Symbol  string // a function in it; see [artifact.Kernel]
	Tiles   dim.Expr
}

type compilation struct {
	done   chan struct{}
	kernel *Compiled
	err    error
}

// Kernel returns the kernel for args, and calls compile if there is none.
// Callers that miss together wait for one compile, and all get its result. A
// failure is not cached.
func (s *Spec) Kernel(ctx context.Context, args ArgSpec, compile func() (*Compiled, error)) (*Compiled, error) {
	key := fmt.Sprintf("%q%v%v", args.Device, args.Tensors, args.Sizes)
	s.mu.Lock()
	c, found := s.kernels[key]
	if !found {
		c = &compilation{done: make(chan struct{})}
		s.kernels[key] = c
	}
	s.mu.Unlock()
	if found {
		select {
		case <-c.done:
			return c.kernel, c.err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer func() {
		if c.err != nil {
			s.mu.Lock()
			delete(s.kernels, key)
			s.mu.Unlock()
		}
		close(c.done)
	}()
	c.err = errors.New("the kernel's compile panicked") // overwritten if compile returns
	c.kernel, c.err = compile()
	return c.kernel, c.err
}
