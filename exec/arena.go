package exec

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/artifactd/artifactd/internal/system/memory"
)

const hugePage = 2 << 20

// An arena is scratch memory outside Go's heap, where it would make the heap grow by twice its size.
type arena struct{ data, mapping []byte }

func newArena(size int64) (arena, error) {
	// One fault on a huge page costs about as much as 20 on small ones.
	align := int64(1)
	if size >= hugePage/4 {
		align = hugePage
		size = (size + hugePage - 1) / hugePage * hugePage
	}
	mapping, err := unix.Mmap(-1, 0, int(size+align-1), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return arena{}, fmt.Errorf("allocate an arena of %d bytes: %w", size, err)
	}
	data := aligned(mapping, align)[:size]
	adviseHugePages(data)
	return arena{data, mapping}, nil
}

// aligned returns the rest of data from its first address that is a multiple of align.
func aligned(data []byte, align int64) []byte {
	return data[-uintptr(unsafe.Pointer(unsafe.SliceData(data)))%uintptr(align):]
}

// An arenaPool keeps the arenas of finished runs for the next ones.
type arenaPool struct {
	mu   sync.Mutex
	idle []arena
}

// get returns an arena, provided that there is also room for the given bytes of new outputs.
// The two are checked together, since memory counts as used only once it is written.
func (p *arenaPool) get(size, outputs int64) (arena, error) {
	if size == 0 {
		return arena{}, memory.Check(outputs)
	}
	var a arena
	p.mu.Lock()
	if n := len(p.idle); n > 0 {
		a, p.idle = p.idle[n-1], p.idle[:n-1]
	}
	p.mu.Unlock()
	if int64(len(a.data)) >= size {
		if err := memory.Check(outputs); err != nil {
			p.put(a)
			return arena{}, err
		}
		return a, nil
	}
	if err := unmap(a.mapping); err != nil {
		return arena{}, err
	}
	if err := memory.Check(size + outputs); err != nil {
		return arena{}, err
	}
	return newArena(size)
}

func (p *arenaPool) put(a arena) {
	if a.mapping == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// More runs than CPUs overlap only in a burst, whose arenas are not worth keeping.
	if len(p.idle) >= runtime.NumCPU() && unmap(a.mapping) == nil {
		return
	}
	p.idle = append(p.idle, a)
}

func (p *arenaPool) close() error {
	var errs []error
	for _, a := range p.idle {
		errs = append(errs, unmap(a.mapping))
	}
	p.idle = nil
	return errors.Join(errs...)
}
