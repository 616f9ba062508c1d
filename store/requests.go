package store

import (
	"bytes"
	"cmp"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// A request is applied at most once, although the store remembers it only for a time.
//
// Time is divided into periods, and each attempt carries the period P in which it reached a
// node. A client retries for less than a period, so an earlier attempt can only have been
// applied in P-1 or later. The store searches from there to the present. It keeps only the last
// three periods, so it refuses an attempt that it cannot find if P is more than one period ago.
//
// At version 1 an attempt carries no period, and periods are fixed intervals of the clock.

const requestsTable kv.Table = "requests" // slot, request ID → outcome

// requestPeriod is the least time for which a request is remembered. Keys start with
// a slot that stands for their period, so that old ones can be dropped without an index.
const requestPeriod = 2 * time.Minute

// periods is the part of the head row that counts periods. It is zero at version 1.
type periods struct {
	number int64
	began  int64 // in Unix milliseconds
	slot   int64
}

func slotAt(clock int64) int64 { return clock / requestPeriod.Milliseconds() }

// advancePeriod moves on by one period at most, so that an attempt that
// arrives after an idle hour, or as the clock jumps, is not refused as too old.
func (tx *txn) advancePeriod() {
	switch p, clock := &tx.head.periods, tx.head.clock; {
	case tx.Version() < storeapi.Version2:
	case p.number == 0:
		*p = periods{number: 1, began: clock, slot: slotAt(clock)}
	case clock-p.began >= requestPeriod.Milliseconds():
		*p = periods{number: p.number + 1, began: clock, slot: p.slot + 1}
	}
}

func (v *view) period() storeapi.Period { return storeapi.Period(max(v.head.periods.number, 1)) }

func (v *view) slot() int64 { return cmp.Or(v.head.periods.slot, slotAt(v.head.clock)) }

// findRequest returns the row of a request that arrived in a period, or nil.
// With nil, complete means that the request has certainly not been applied.
func (v *view) findRequest(request storeapi.ID, arrived storeapi.Period) (row []byte, complete bool) {
	waited := max(int64(v.period()-cmp.Or(arrived, v.period())), 0)
	for age := int64(0); row == nil && age <= min(waited, 1)+1; age++ {
		row = v.kv.Get(requestsTable, append(ordered(v.slot()-age), request[:]...))
	}
	return row, waited <= 1
}

// earlierOutcome answers a request that has been applied already, or refuses one that may have been.
func (tx *txn) earlierOutcome() (outcome storeapi.Outcome, answered bool) {
	if tx.change.Request == (storeapi.ID{}) {
		return outcome, false
	}
	row, complete := tx.findRequest(tx.change.Request, tx.change.Arrived)
	if row != nil {
		return decode[storeapi.Outcome](row), true
	}
	if !complete {
		outcome.Refusal = &artifact.Refusal{
			Reason:  artifact.Unavailable,
			Message: "the node was out of touch for minutes, and cannot tell whether this write has been applied already",
		}
	}
	return outcome, !complete
}

func (tx *txn) recordOutcome(outcome storeapi.Outcome) {
	// A request that lacked blobs is meant to be made again, with them.
	if tx.change.Request != (storeapi.ID{}) && (outcome.Refusal == nil || outcome.Refusal.Reason != artifact.MissingBlobs) {
		tx.kv.Put(requestsTable, append(ordered(tx.slot()), tx.change.Request[:]...), encode(outcome))
	}
}

// staleRequests lists up to limit requests that need not be remembered any more.
func (v *view) staleRequests(now time.Time, limit int) [][]byte {
	oldest := ordered(slotAt(now.UnixMilli()) - 1)
	if v.Version() >= storeapi.Version2 {
		oldest = ordered(max(v.slot()-2, 0))
	}
	return v.keysWhile(requestsTable, limit, func(key, _ []byte) bool { return bytes.Compare(key, oldest) < 0 })
}

func (s *replica) Period() storeapi.Period {
	period, _ := query(s, (*view).period) // a store that has failed applies nothing more
	return max(period, 1)
}

func (s *replica) Renew(request storeapi.ID, arrived storeapi.Period) storeapi.Period {
	_ = s.view(func(v *view) error { // as in Period
		if row, complete := v.findRequest(request, arrived); row == nil && complete {
			arrived = max(arrived, v.period())
		}
		return nil
	})
	return arrived
}
