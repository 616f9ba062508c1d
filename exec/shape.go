package exec

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec/internal/layout"
	"github.com/artifactd/artifactd/exec/internal/native"
)

// An executable caches up to maxShapes checked shapes, or fewer if they would have
// more than maxShapeTasks tasks together.
const (
	maxShapes     = 256
	maxShapeTasks = 16 * MaxTasks
)

// A shape is the program, checked and laid out for one value of its symbols.
type shape struct {
	layout.Memory
	graph *native.Graph
}

type shapeCache struct {
	mu     sync.Mutex
	shapes map[string]*shape
}

func (c *shapeCache) get(key []byte) *shape {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.shapes[string(key)]
}

func (c *shapeCache) add(key string, l *layout.Layout, kernels []uintptr) *shape {
	s := &shape{l.Memory, native.NewGraph(l, kernels)}
	capacity := min(maxShapes, maxShapeTasks/max(len(l.Tasks), 1))
	c.mu.Lock()
	defer c.mu.Unlock()
	// Evict at random: LRU would always miss when a decoder cycles through more lengths than fit.
	for old := range c.shapes {
		if len(c.shapes) < capacity {
			break
		}
		delete(c.shapes, old)
	}
	c.shapes[key] = s
	return s
}

// shapeFor checks inputs against the program and returns their shape.
func (e *Executable) shapeFor(inputs []artifact.Tensor) (*shape, error) {
	ports := e.program.Inputs
	if len(inputs) != len(ports) {
		return nil, fmt.Errorf("the program takes %d inputs, not %d", len(ports), len(inputs))
	}
	for i, input := range inputs {
		if input.DType != ports[i].DType || len(input.Shape) != len(ports[i].Shape) {
			return nil, fmt.Errorf("input %q is %v, and the program takes %v of rank %d", ports[i].Name, input, ports[i].DType, len(ports[i].Shape))
		}
		if err := input.Validate(); err != nil {
			return nil, fmt.Errorf("input %q: %w", ports[i].Name, err)
		}
	}
	symbols, key := make([]int64, 0, 8), make([]byte, 0, 32)
	for _, s := range e.program.Symbols {
		size := inputs[s.Input].Shape[s.Axis]
		symbols, key = append(symbols, size), binary.AppendVarint(key, size)
	}
	s := e.shapes.get(key)
	if s == nil {
		l, err := e.program.Resolve(symbols)
		if err != nil {
			return nil, fmt.Errorf("the program cannot run on inputs %v: %w", inputs, err)
		}
		s = e.shapes.add(string(key), l, e.kernels)
	}
	for i, input := range inputs {
		if want := s.Inputs[i].Shape; !slices.Equal(input.Shape, want) {
			return nil, fmt.Errorf("input %q is %v, and the program takes %v", ports[i].Name, input, artifact.Tensor{DType: input.DType, Shape: want})
		}
	}
	return s, nil
}
