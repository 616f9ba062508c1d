package embedded

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/fork"
)

// A compile lease is the system's lock on the file leases/SUBJECT. So it has no term: it
// lasts however slowly its holder runs, and ends with the holder's process. Waiting for
// it does not open the database.
//
// The file holds a leaseNote. It is locked, read, written and deleted only under the lock
// on leases/lock, which nobody holds while waiting for anything else.
const leasesDir = "leases"

// A leaseNote tells waiters about a lease. It need not survive a crash.
type leaseNote struct {
	Holder   string            `json:"holder"` // true only while the file is locked
	Revision artifact.Revision `json:"revision"`
	Failed   artifact.Claim    `json:"failed,omitzero"` // the last release with a failure
}

type heldLease struct {
	subject artifact.Digest
	worker  string
}

// Claim asks for, renews or releases a compile lease.
func (f *folder) Claim(ctx context.Context, _ storeapi.ID, claim artifact.Claim) (lease artifact.Lease, err error) {
	return f.claimSubject(ctx, inOwnScope(ctx, claim))
}

// inOwnScope gives a claim a subject that includes the scope of its request.
func inOwnScope(ctx context.Context, claim artifact.Claim) artifact.Claim {
	if own := storeapi.ScopesOf(ctx).Own(); own != storeapi.DefaultScope {
		claim.Subject = artifact.Sum(append(claim.Subject[:], own...))
	}
	return claim
}

// claimSubject is [folder.Claim] for a subject that includes its scope.
func (f *folder) claimSubject(ctx context.Context, claim artifact.Claim) (lease artifact.Lease, err error) {
	key := heldLease{claim.Subject, claim.Worker}
	if claim.Release {
		defer f.unlockLease(key) // even if the note cannot be written
	}
	var granted bool
	err = f.withLeaseNote(ctx, claim.Subject, func(note *leaseNote) (err error) {
		lease, granted, err = f.decideClaim(claim, note)
		return err
	})
	if granted && err == nil {
		var status artifact.Status
		status, err = query(ctx, f, storeapi.Store.Status)
		if err == nil {
			lease.Revision = status.Revision
			err = f.withLeaseNote(ctx, claim.Subject, func(note *leaseNote) error {
				note.Revision = lease.Revision
				return nil
			})
		}
	}
	if granted && err != nil {
		f.unlockLease(key)
	}
	return lease, err
}

// decideClaim answers a claim and updates the note. granted means that it took the lease.
func (f *folder) decideClaim(claim artifact.Claim, note *leaseNote) (lease artifact.Lease, granted bool, err error) {
	key := heldLease{claim.Subject, claim.Worker}
	_, mine := f.held.Load(key)
	switch {
	case claim.Release && mine:
		f.unlockLease(key)
		note.Holder = ""
		if claim.Failure != "" {
			note.Failed = claim
		}
	case claim.Release, claim.Renew, mine:
	case claim.Awaits != "" && claim.Awaits == note.Failed.Worker && claim.Variant == note.Failed.Variant:
		lease.Failure = note.Failed.Failure
	default:
		var lock *fork.Lock
		lock, err = fork.TryLock(f.leasePath(claim.Subject))
		granted = lock != nil
		if granted {
			f.held.Store(key, lock)
			note.Holder = claim.Worker
		}
	}
	lease.Holder, lease.Revision = note.Holder, note.Revision
	return lease, granted, err
}

func (f *folder) leasePath(subject artifact.Digest) string {
	return filepath.Join(f.dir, leasesDir, subject.String())
}

func (f *folder) unlockLease(key heldLease) {
	if lock, held := f.held.LoadAndDelete(key); held {
		lock.(*fork.Lock).Unlock()
	}
}

// withLeaseNote calls change with a lease's note, and stores the result.
func (f *folder) withLeaseNote(ctx context.Context, subject artifact.Digest, change func(*leaseNote) error) error {
	guard := filepath.Join(f.dir, leasesDir, "lock")
	if err := os.MkdirAll(filepath.Dir(guard), 0o700); err != nil {
		return lockError(guard, err)
	}
	return withLock(ctx, guard, (*flock.Flock).TryLock, func() error { return changeLeaseNote(f.leasePath(subject), change) })
}

func changeLeaseNote(path string, change func(*leaseNote) error) error {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	var before leaseNote
	_ = json.Unmarshal(text, &before) // a note that a crash has cut short says nothing
	note := before
	switch err := change(&note); {
	case err != nil || note == before:
		return err
	case note.Holder == "" && note.Failed.Failure == "":
		return os.Remove(path)
	}
	text, err = json.Marshal(note)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600) // in place, since the lock belongs to this file
}
