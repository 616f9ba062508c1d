package embedded

import (
	"context"
	"sync"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// lapseAfter is as long as a cluster lets a lease go without renewal: its term and a grace period.
const lapseAfter = artifact.LeaseTerm + artifact.LeaseTerm*3/4

// leaseTerms gives a term to the leases that this process holds for others. Their
// file locks would otherwise outlast a holder that dies, and keep every waiter waiting.
type leaseTerms struct {
	*folder
	mu     sync.Mutex
	timers map[heldLease]*time.Timer
}

// Claim is [folder.Claim], but releases a lease that is not claimed again in time.
func (t *leaseTerms) Claim(ctx context.Context, _ storeapi.ID, claim artifact.Claim) (artifact.Lease, error) {
	claim = inOwnScope(ctx, claim)
	lease, err := t.claimSubject(ctx, claim)
	key := heldLease{claim.Subject, claim.Worker}
	t.mu.Lock()
	defer t.mu.Unlock()
	if timer := t.timers[key]; timer != nil {
		timer.Stop()
		delete(t.timers, key)
	}
	if _, held := t.held.Load(key); held {
		t.timers[key] = time.AfterFunc(lapseAfter, func() {
			// A release unlocks even if it fails.
			_, _ = t.Claim(context.Background(), storeapi.ID{}, artifact.Claim{Subject: key.subject, Worker: key.worker, Release: true})
		})
	}
	return lease, err
}

func (t *leaseTerms) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, timer := range t.timers {
		timer.Stop()
	}
	clear(t.timers)
}
