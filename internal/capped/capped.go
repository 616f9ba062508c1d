// Package capped runs part of a test under a cap on memory and time.
package capped

import (
	"flag"
	"runtime"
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

// Endless is a reader that repeats one byte.
type Endless byte

func (e Endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(e)
	}
	return len(p), nil
}

// deadline is far above what any job needs on a busy machine. It only ends a hang.
const deadline = 5 * time.Minute

// Run fails the test if job allocates more than the given bytes in all, garbage
// included. The count is the process's, so the test must not be parallel.
func Run(t *testing.T, bytes uint64, job func()) {
	t.Helper()
	if race {
		t.Skip("the race detector changes what a job allocates")
	}
	defer time.AfterFunc(deadline, func() { panic(t.Name() + " is past its deadline") }).Stop()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	job()
	runtime.ReadMemStats(&after)
	allocated := after.TotalAlloc - before.TotalAlloc
	if t.Logf("allocated %.1f MiB", float64(allocated)/MiB); allocated > bytes {
		t.Errorf("that is over the cap of %.1f MiB", float64(bytes)/MiB)
	}
}
