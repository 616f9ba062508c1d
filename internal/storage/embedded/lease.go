package embedded

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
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
func (s *Store) Claim(ctx context.Context, claim artifact.Claim) (lease artifact.Lease, err error) {
	if err := storeapi.CheckClaim(&claim); err != nil {
		return lease, err
	}
	key := heldLease{claim.Subject, claim.Worker}
	if claim.Release {
		defer s.unlockLease(key) // even if the note cannot be written
	}
	var granted bool
	err = s.withLeaseNote(ctx, claim.Subject, func(note *leaseNote) (err error) {
		lease, granted, err = s.decideClaim(claim, note)
		return err
	})
	if granted && err == nil {
		var status *artifact.Status
		if status, err = s.Status(ctx); err == nil {
			lease.Revision = status.Revision
			err = s.withLeaseNote(ctx, claim.Subject, func(note *leaseNote) error {
				note.Revision = lease.Revision
				return nil
			})
		}
	}
	if granted && err != nil {
		s.unlockLease(key)
	}
	return lease, err
}

// decideClaim answers a claim and updates the note. granted means that it took the lease.
func (s *Store) decideClaim(claim artifact.Claim, note *leaseNote) (lease artifact.Lease, granted bool, err error) {
	key := heldLease{claim.Subject, claim.Worker}
	_, mine := s.held.Load(key)
	switch {
	case claim.Release && mine:
		s.unlockLease(key)
		if note.Holder = ""; claim.Failure != "" {
			note.Failed = claim
		}
	case claim.Release, claim.Renew, mine:
	case claim.Awaits != "" && claim.Awaits == note.Failed.Worker && claim.Variant == note.Failed.Variant:
		lease.Failure = note.Failed.Failure
	default:
		lock := flock.New(s.leasePath(claim.Subject))
		if granted, err = lock.TryLock(); granted {
			s.held.Store(key, lock)
			note.Holder = claim.Worker
		}
	}
	lease.Holder, lease.Revision = note.Holder, note.Revision
	return lease, granted, err
}

func (s *Store) leasePath(subject artifact.Digest) string {
	return filepath.Join(s.dir, leasesDir, subject.String())
}

func (s *Store) unlockLease(key heldLease) {
	if lock, held := s.held.LoadAndDelete(key); held {
		_ = lock.(*flock.Flock).Close() // closing the file ends the lock in any case
	}
}

// withLeaseNote calls change with a lease's note, and stores the result.
func (s *Store) withLeaseNote(ctx context.Context, subject artifact.Digest, change func(*leaseNote) error) error {
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	guard := flock.New(filepath.Join(s.dir, leasesDir, "lock"))
	defer guard.Close()
	err := os.MkdirAll(filepath.Dir(guard.Path()), 0o700)
	if err == nil {
		_, err = guard.TryLockContext(ctx, lockPoll)
	}
	if err != nil {
		return fmt.Errorf("locking the leases in %s: %w", s.dir, err)
	}
	path := s.leasePath(subject)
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
	if text, err = json.Marshal(note); err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600) // in place, since the lock belongs to this file
}
