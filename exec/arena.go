package exec

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/artifactd/artifactd/internal/system/memory"
)

// An arenaPool keeps the arenas of finished runs for the next ones.
type arenaPool struct {
	mu   sync.Mutex
	idle []memory.Mapping
}

// get returns an arena, provided that there is also room for the given bytes of new outputs.
// The two are checked together, since memory counts as used only once it is written.
func (p *arenaPool) get(size, outputs int64) (memory.Mapping, error) {
	if size == 0 {
		return memory.Mapping{}, memory.Check(outputs)
	}
	var a memory.Mapping
	p.mu.Lock()
	if n := len(p.idle); n > 0 {
		a, p.idle = p.idle[n-1], p.idle[:n-1]
	}
	p.mu.Unlock()
	if int64(len(a.Data)) >= size {
		if err := memory.Check(outputs); err != nil {
			p.put(a)
			return memory.Mapping{}, err
		}
		return a, nil
	}
	if err := a.Unmap(); err != nil {
		return memory.Mapping{}, err
	}
	if err := memory.Check(size + outputs); err != nil {
		return memory.Mapping{}, err
	}
	a, err := memory.Map(size)
	if err != nil {
		err = fmt.Errorf("allocate an arena of %d bytes: %w", size, err)
	}
	return a, err
}

func (p *arenaPool) put(a memory.Mapping) {
	if a.Data == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// More runs than CPUs overlap only in a burst, whose arenas are not worth keeping.
	if len(p.idle) >= runtime.NumCPU() && a.Unmap() == nil {
		return
	}
	p.idle = append(p.idle, a)
}

func (p *arenaPool) close() error {
	var errs []error
	for _, a := range p.idle {
		errs = append(errs, a.Unmap())
	}
	p.idle = nil
	return errors.Join(errs...)
}
