package folders

import "time"

// buildProgress is what a builder's job was last seen doing.
type buildProgress struct {
	hasWritten bool
	lastWrite  time.Time // or when a compiler last ran
	lastBusy   time.Time

	sampled time.Time
	cpu     time.Duration // used by then
}

func (b *buildProgress) wrote(now time.Time, s stamp) {
	b.lastWrite, b.hasWritten = now, b.hasWritten || s.Kind == kindFile
}

// buildIsDone guesses whether the job has written all that it will for now. A server gives no other sign.
func (w *watcher) buildIsDone() bool {
	if time.Since(w.building.since) > w.config.Wait {
		return true
	}
	j, b, now := w.job.Load(), &w.build, time.Now()
	if j == nil || w.expected && !b.hasWritten {
		return false
	}
	cpu, compiling, known := activity(j.pid)
	// The total falls when a process leaves the job, which is a sign of life too.
	if !known || (cpu-b.cpu).Abs() > now.Sub(b.sampled)/20 {
		b.lastBusy = now
		if compiling && b.hasWritten {
			b.lastWrite = now
		}
	}
	b.cpu, b.sampled = cpu, now
	quiet := min(now.Sub(j.started), now.Sub(w.began), now.Sub(b.lastWrite))
	return quiet > w.timing.busy || min(quiet, now.Sub(b.lastBusy)) > w.timing.idle
}
