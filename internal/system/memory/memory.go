// Package memory refuses an allocation for which the process has no room, and maps
// memory so that it takes few page faults.
//
// Go cannot recover from a failed allocation, and a cgroup kills a process that
// passes its limit. So code that allocates as much as its input says asks here
// first. The answer is an estimate: nothing is reserved, and what other
// processes use is not counted.
package memory

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

// ErrLimit is matched by the error for memory that is not available.
var ErrLimit = errors.New("over the memory limit")

const (
	// Smaller allocations are not checked, since a check costs several system calls.
	minChecked = 4 << 20
	// What must stay free for those, for thread stacks and for the Go runtime, which
	// takes address space 64 MiB at a time.
	residentReserve = 16 << 20
	addressReserve  = 128 << 20
)

// Check returns an error that matches [ErrLimit] unless the process can take size more bytes.
func Check(size int64) error {
	if size < minChecked || checkResident(size) == nil && canMap(size) {
		return nil
	}
	debug.FreeOSMemory() // garbage may be in the way
	if err := checkResident(size); err != nil {
		return err
	}
	// Go keeps the address space of what it has freed, and uses it again.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	if uint64(size) <= stats.HeapIdle || canMap(size) {
		return nil
	}
	return fmt.Errorf("%s more is %w of this process (see ulimit -v and -d)", humanize.IBytes(uint64(size)), ErrLimit)
}

// Allocate returns size zeroed bytes, or the error of [Check].
func Allocate(size int64) ([]byte, error) {
	if err := Check(size); err != nil {
		return nil, err
	}
	return make([]byte, size), nil
}

// residentLimit returns the most that the process may hold in memory, and what sets that.
var residentLimit = sync.OnceValues(func() (int64, string) {
	machine, err := memlimit.FromSystem()
	if err != nil {
		machine = math.MaxInt64
	}
	if cgroup, err := memlimit.FromCgroup(); err == nil && cgroup < machine {
		return int64(cgroup), "cgroup"
	}
	return int64(machine), "machine"
})

func checkResident(size int64) error {
	limit, owner := residentLimit()
	if used := anonymousBytes(); size > limit-used-residentReserve {
		return fmt.Errorf("%s more is %w of this %s, %s, of which the process uses %s",
			humanize.IBytes(uint64(size)), ErrLimit, owner, humanize.IBytes(uint64(limit)), humanize.IBytes(uint64(used)))
	}
	return nil
}

// anonymousBytes returns the resident memory that no file backs, or 0 where there is no /proc.
func anonymousBytes() int64 {
	var total, resident, fileBacked int64
	text, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(text), &total, &resident, &fileBacked)
	return (resident - fileBacked) * int64(os.Getpagesize())
}

// canMap asks the kernel, which knows the limits on address space and its policy on overcommit.
func canMap(size int64) bool {
	mapping, err := unix.Mmap(-1, 0, int(size+addressReserve), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	return err == nil && unix.Munmap(mapping) == nil
}
