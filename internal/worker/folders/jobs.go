package folders

import (
	"os"
	"time"

	"github.com/gofrs/flock"

	"github.com/artifactd/artifactd/internal/system/disk"
)

// Each job that uses a folder holds a shared lock on one file beside the ledger. The file's time says
// until when a job has meant to write to the folder, so that the next one knows what a killed one has left.
// Call the functions that take or test the lock only within withLedger.
func (f *share) jobsPath() string { return f.statePath(".jobs") }

// aloneInFolder reports whether no job is using the folder, before this one joins.
func (f *share) aloneInFolder() bool {
	if !disk.Exists(f.jobsPath()) { // the probe would create it, with a time that is no mark
		return true
	}
	probe := flock.New(f.jobsPath())
	defer probe.Close()
	alone, _ := probe.TryLock()
	return alone
}

func (f *share) saveAndJoin(l *ledger) error {
	if err := f.save(l); err != nil {
		return err
	}
	f.inUse = flock.New(f.jobsPath())
	return f.inUse.RLock()
}

// isLastJob reports whether no other job is using the folder, after this one has joined.
func (f *share) isLastJob() bool {
	_ = f.inUse.Unlock()
	defer func() { _ = f.inUse.RLock() }()
	return f.aloneInFolder()
}

func (f *share) markAliveUntil(t time.Time) {
	_ = os.Chtimes(f.jobsPath(), t, t) // otherwise a killed job's files count as the user's
}

// markEnded says that the ledger accounts for all that jobs have written.
func (f *share) markEnded() { f.markAliveUntil(time.Unix(1, 0)) }

// aliveUntil returns the time of the last mark.
func (f *share) aliveUntil() time.Time {
	info, err := os.Stat(f.jobsPath())
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
