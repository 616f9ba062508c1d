package store

import (
	"time"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// A hold pins an object for a time. Its row is then here instead of in recencyTable, so eviction never sees it.
const (
	holdsTable     kv.Table = "holds"      // end of the hold, item → the object's bytes
	heldBytesTable kv.Table = "held-bytes" // one row: their sum
)

func holdKey(key storeapi.ObjectKey, o objectRecord) []byte {
	return itemRowKey(o.HeldUntil, storeapi.ObjectItem(key))
}

func (v *view) heldBytes() int64 { return v.number(heldBytesTable, []byte(heldBytesTable)) }

func (tx *txn) addHeldBytes(change int64) {
	tx.putNumber(heldBytesTable, []byte(heldBytesTable), tx.heldBytes()+change)
}

// objectBytes is an object's share of the usage, if nothing else refers to its blob.
func (v *view) objectBytes(key storeapi.ObjectKey, o objectRecord) int64 {
	return keyCost(key) + v.footprint(o.Blob)
}

func (tx *txn) Hold(h *storeapi.Hold) (bool, error) {
	if err := tx.checkNotRestoring(); err != nil {
		return false, err
	}
	var added int64
	counted, charged := map[storeapi.ObjectKey]bool{}, map[account]int64{}
	for _, key := range h.Keys {
		o, found := tx.object(key)
		if !found {
			return false, nil
		}
		if o.HeldUntil == 0 && !counted[key] {
			added += tx.objectBytes(key, o)
			charged[accountOf(key)] += chargeFor(key, o.Blob)
			counted[key] = true
		}
	}
	if added > 0 && tx.heldBytes()+added > h.Limit || !tx.holdsFitQuotas(charged) {
		return false, nil
	}
	until := tx.head.clock + h.For
	for _, key := range h.Keys {
		o, _ := tx.object(key)
		if o.HeldUntil >= until {
			continue
		}
		tx.dropHold(key, o)
		o.lastUsed, o.HeldUntil = tx.setRecency(storeapi.ObjectItem(key), o.lastUsed, 0), until
		bytes := tx.objectBytes(key, o)
		tx.putNumber(holdsTable, holdKey(key, o), bytes)
		tx.addHeldBytes(bytes)
		tx.chargeHold(key, o.Blob, 1)
		tx.writeObject(key, o)
	}
	return true, nil
}

// dropHold deletes the row of an object's hold, if it has one. The caller rewrites or deletes the object.
func (tx *txn) dropHold(key storeapi.ObjectKey, o objectRecord) {
	if o.HeldUntil == 0 {
		return
	}
	tx.addHeldBytes(-tx.number(holdsTable, holdKey(key, o)))
	tx.chargeHold(key, o.Blob, -1)
	tx.kv.Delete(holdsTable, holdKey(key, o))
}

func (v *view) HoldsEnded(now time.Time) bool { return len(v.keysDue(holdsTable, now, 1)) > 0 }

func (tx *txn) EndHolds() {
	if tx.checkNotRestoring() != nil {
		return
	}
	for _, due := range tx.keysDue(holdsTable, tx.now(), pruneBatch) {
		key := objectKeyOf(itemAt(due))
		o, _ := tx.object(key)
		tx.dropHold(key, o)
		o.lastUsed, o.HeldUntil = tx.setRecency(storeapi.ObjectItem(key), 0, readStamp(tx.head.revision)), 0
		tx.writeObject(key, o)
	}
}
