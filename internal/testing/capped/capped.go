// Package capped runs part of a test under a cap on memory and time.
package capped

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"
)

// MiB is a unit for caps.
const MiB = 1 << 20

// Large says whether to try the limits that are too costly for the ordinary suite.
var Large = flag.Bool("large", false, "try the limits that take a minute and gigabytes to reach")

// NeedLarge skips the test unless it was run with -large.
func NeedLarge(t *testing.T) {
	t.Helper()
	if !*Large {
		t.Skip("it is costly; run it with -large")
	}
}

// SkipRace skips a test of memory use under the race detector.
func SkipRace(t *testing.T) {
	t.Helper()
	if Race {
		t.Skip("the race detector changes what a job allocates")
	}
}

// Endless is a reader that repeats one byte.
type Endless byte

func (e Endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(e)
	}
	return len(p), nil
}

// ReadAt gives the same bytes at any offset.
func (e Endless) ReadAt(p []byte, _ int64) (int, error) { return e.Read(p) }

// deadline is far above what any job needs on a busy machine. It only ends a hang.
const deadline = 8 * time.Minute

// Run fails the test if job allocates more than the given bytes in all, garbage
// included, which bounds its work too. The count is the process's, so the test must
// not be parallel. A job that hangs, or goes on to twice its cap, ends the process.
func Run(t *testing.T, bytes uint64, job func()) {
	t.Helper()
	SkipRace(t)
	before, began := allocated(), time.Now()
	running, stop := context.WithCancel(t.Context())
	var watch sync.WaitGroup
	defer watch.Wait()
	defer stop()
	watch.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); ; {
			select {
			case <-tick:
			case <-running.Done():
				return
			}
			if used := allocated() - before; used > 2*bytes || time.Since(began) > deadline {
				panic(fmt.Sprintf("%s has allocated %d MiB in %v, and goes on", t.Name(), used/MiB, time.Since(began)))
			}
		}
	})
	job()
	used := allocated() - before
	t.Logf("allocated %.1f MiB", float64(used)/MiB)
	if used > bytes {
		t.Errorf("that is over the cap of %.1f MiB", float64(bytes)/MiB)
	}
}

func allocated() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.TotalAlloc
}
