// Package capped runs part of a test under a cap on memory and time.
package capped

import (
	"runtime"
	"testing"
	"time"
)

// MiB is a unit for caps.
const MiB = 1 << 20

// deadline is far above what any job needs on a busy machine. It only ends a hang.
const deadline = 5 * time.Minute

// Run fails the test if job allocates more than the given bytes in all, garbage
// included. The count is the process's, so the test must not be parallel.
func Run(t *testing.T, bytes uint64, job func()) {
	t.Helper()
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
