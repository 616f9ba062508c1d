package store

import (
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const leasesTable kv.Table = "leases" // scope, subject → lease

const (
	// A lease changes hands in two steps: a claim after its deadline only marks it overdue,
	// and the holder then has leaseGrace to renew. So a live holder keeps its lease
	// through a jump of the clock, or an election of any length.
	leaseGrace = artifact.LeaseTerm * 3 / 4
	// leaseRetention is how long a lease's row outlasts its deadline, for slow waiters.
	leaseRetention = 5 * time.Minute
)

type lease struct {
	Holder   string         `json:"holder,omitempty"`
	Deadline int64          `json:"deadline"` // Unix milliseconds
	Overdue  bool           `json:"overdue,omitempty"`
	Failed   artifact.Claim `json:"failed,omitzero"` // the last release with a failure
}

func (v *view) leaseKey(c *artifact.Claim) []byte {
	return append(scopePrefix(v.kv.scope), c.Subject[:]...)
}

func (tx *txn) Claim(c *artifact.Claim) (artifact.Lease, error) {
	if err := tx.checkNotRestoring(); err != nil {
		return artifact.Lease{}, err
	}
	answer, changed := tx.decideClaim(c, tx.changeTime().UnixMilli()) // tx.now may stand still
	if changed != nil {
		tx.kv.Put(leasesTable, tx.leaseKey(c), encode(changed))
	}
	return answer, nil
}

func (v *view) PeekClaim(c *artifact.Claim, now time.Time) (_ artifact.Lease, writes bool) {
	answer, changed := v.decideClaim(c, now.UnixMilli())
	return answer, changed != nil
}

// decideClaim answers a claim, and returns the lease's new row if it changes.
func (v *view) decideClaim(c *artifact.Claim, now int64) (artifact.Lease, *lease) {
	l, _ := lookup[lease](v, leasesTable, v.leaseKey(c))
	late := now > l.Deadline || l.Deadline > now+2*artifact.LeaseTerm.Milliseconds() // or the clock has gone back
	answer := artifact.Lease{Revision: v.Cursor().Revision, Holder: l.Holder}
	switch mine := l.Holder == c.Worker; {
	case c.Release && mine:
		l.Holder = ""
		if c.Failure != "" {
			l.Failed = *c
		}
	case c.Release, c.Renew && !mine:
		return answer, nil
	case c.Awaits != "" && c.Awaits == l.Failed.Worker && c.Variant == l.Failed.Variant:
		answer.Failure = l.Failed.Failure
		return answer, nil
	case mine, l.Holder == "", late && l.Overdue:
		l.Holder, l.Deadline, l.Overdue = c.Worker, now+artifact.LeaseTerm.Milliseconds(), false
	case late:
		l.Deadline, l.Overdue = now+leaseGrace.Milliseconds(), true
	default:
		return answer, nil
	}
	answer.Holder = l.Holder
	return answer, &l
}

// staleLeases lists up to limit leases that nobody has asked for lately.
func (v *view) staleLeases(now time.Time, limit int) (keys [][]byte) {
	for key, row := range v.kv.Scan(leasesTable, nil, nil) {
		if len(keys) == limit {
			break
		}
		if decode[lease](row).Deadline < now.Add(-leaseRetention).UnixMilli() {
			keys = append(keys, key)
		}
	}
	return keys
}
