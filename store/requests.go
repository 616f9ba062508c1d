package store

import (
	"bytes"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const requestsTable kv.Table = "requests" // period, request ID → outcome

// requestPeriod is the least time for which a request is remembered. Keys start
// with the period's number, so that old ones can be dropped without an index.
const requestPeriod = 2 * time.Minute

func period(clock int64) int64 { return clock / requestPeriod.Milliseconds() }

// recall returns the outcome of the change's request, if it has been applied before.
func (tx *txn) recall() (outcome storeapi.Outcome, found bool) {
	if tx.change.Request == (storeapi.ID{}) {
		return outcome, false
	}
	for age := range int64(2) {
		key := append(ordered(period(tx.head.clock)-age), tx.change.Request[:]...)
		if row := tx.kv.Get(requestsTable, key); row != nil {
			return decode[storeapi.Outcome](row), true
		}
	}
	return outcome, false
}

func (tx *txn) remember(outcome storeapi.Outcome) {
	// A request that lacked blobs is meant to be made again, with them.
	if tx.change.Request != (storeapi.ID{}) && (outcome.Refusal == nil || outcome.Refusal.Reason != artifact.MissingBlobs) {
		tx.kv.Put(requestsTable, append(ordered(period(tx.head.clock)), tx.change.Request[:]...), encode(outcome))
	}
}

// staleRequests lists up to limit requests that need not be remembered any more.
func (v *view) staleRequests(now time.Time, limit int) (keys [][]byte) {
	oldest := ordered(period(now.UnixMilli()) - 1)
	for key := range v.kv.Scan(requestsTable, nil, nil) {
		if len(keys) == limit || bytes.Compare(key, oldest) >= 0 {
			break
		}
		keys = append(keys, key)
	}
	return keys
}
