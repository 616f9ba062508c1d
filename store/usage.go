package store

import (
	"bytes"
	"iter"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// Each namespace of each scope is charged for what it names, at the blobs' full size. What a blob
// really costs depends on who else has it or its chunks, which a scope must not learn from its figure.
// A scope's usage is the sum over its namespaces, so that a put writes only one row here.
const usageTable kv.Table = "usage" // scope's name, 0, namespace → usageRecord

// An account is a namespace of a scope. The scope's codes and entries are in [artifact.CodesNamespace].
type account struct {
	scope     storeapi.Scope
	namespace string
}

func (a account) key() []byte { return []byte(a.scope.Name() + "\x00" + a.namespace) }

func accountOf(key storeapi.ObjectKey) account { return account{key.Scope, key.Namespace} }

func accountOfItem(item storeapi.Item) account {
	if scope, plain := item.Split(); strings.HasPrefix(string(plain), storeapi.EntryKind) {
		return account{scope, artifact.CodesNamespace}
	}
	return accountOf(objectKeyOf(item))
}

type usageRecord struct {
	bytes, objects int64
	held           int64 // the part of bytes that is in held objects
	codes, entries int64
}

func (u *usageRecord) fields() []*int64 {
	return []*int64{&u.bytes, &u.objects, &u.held, &u.codes, &u.entries}
}

func parseUsageRecord(row []byte) (u usageRecord) {
	readFields(row, u.fields()...)
	return u
}

func (u *usageRecord) add(other usageRecord, sign int64) {
	u.bytes += sign * other.bytes
	u.objects += sign * other.objects
	u.held += sign * other.held
	u.codes += sign * other.codes
	u.entries += sign * other.entries
}

// accounts yields the accounts whose keys have a prefix.
func (v *view) accounts(prefix []byte) iter.Seq2[account, usageRecord] {
	return func(yield func(account, usageRecord) bool) {
		for key, row := range v.kv.Scan(usageTable, prefix, nil) {
			name, namespace, _ := bytes.Cut(key, []byte{0})
			scope, _ := storeapi.ParseScope(string(name)) // it has been parsed before
			if !yield(account{scope, string(namespace)}, parseUsageRecord(row)) {
				return
			}
		}
	}
}

// charge adds to an account's usage, or takes from it. [txn.writeCharges] makes that visible.
func (tx *txn) charge(a account, change usageRecord, sign int64) {
	if tx.head.ownersCounted == 0 {
		return
	}
	if tx.charges == nil {
		tx.charges = map[account]usageRecord{}
	}
	sum := tx.charges[a]
	sum.add(change, sign)
	tx.charges[a] = sum
}

func (tx *txn) writeCharges() {
	for a, change := range tx.charges { // in any order, since the sums come out the same
		if change == (usageRecord{}) {
			continue
		}
		tx.addUsage(usageTable, a.key(), change)
		for _, q := range tx.quotasOn(a) {
			tx.addUsage(quotaUsageTable, q.key(), change)
		}
	}
	clear(tx.charges)
}

func (tx *txn) addUsage(table kv.Table, key []byte, change usageRecord) {
	u := parseUsageRecord(tx.kv.Get(table, key))
	u.add(change, 1)
	if u == (usageRecord{}) {
		tx.kv.Delete(table, key)
	} else {
		tx.kv.Put(table, key, appendFields(nil, u.fields()...))
	}
}

func chargeFor(key storeapi.ObjectKey, blob artifact.Blob) int64 { return keyCost(key) + blob.Size }

func (tx *txn) chargeObject(key storeapi.ObjectKey, blob artifact.Blob, sign int64) {
	tx.charge(accountOf(key), usageRecord{bytes: chargeFor(key, blob), objects: 1}, sign)
}

func (tx *txn) chargeHold(key storeapi.ObjectKey, blob artifact.Blob, sign int64) {
	tx.charge(accountOf(key), usageRecord{held: chargeFor(key, blob)}, sign)
}

func (v *view) codesAccount() account { return account{v.kv.scope, artifact.CodesNamespace} }

// chargeCodes is charge for the codes of the scope that the change is in.
func (tx *txn) chargeCodes(change usageRecord) {
	tx.charge(tx.codesAccount(), change, 1)
	tx.addedToCodes += max(change.bytes, 0)
}

// countInCatalog records a change in the codes, the valid entries and the bytes of entries' rows.
func (tx *txn) countInCatalog(change usageRecord) {
	tx.head.usage.Codes += change.codes
	tx.head.usage.Entries += change.entries
	tx.head.usage.Bytes += change.bytes
	tx.chargeCodes(change)
}

func (tx *txn) countNewCode(code *artifact.Code) {
	tx.countInCatalog(usageRecord{codes: 1})
	tx.addedUnevictable = tx.addedUnevictable || len(code.Source) > 0
}

// countUsage starts the tables afresh from the records. Its caller then adds the owners of blobs, which charges for those.
func (tx *txn) countUsage() {
	clear(tx.charges)
	for _, table := range []kv.Table{usageTable, quotaUsageTable} {
		for key := range tx.kv.Scan(table, nil, nil) {
			tx.kv.Delete(table, key)
		}
	}
	for _, scope := range tx.scopesWith(objectsTable) {
		for name, row := range tx.in(scope).kv.Scan(objectsTable, nil, nil) {
			key, o := parseObjectKey(scope, name), parseObjectRecord(row)
			tx.chargeObject(key, o.Blob, 1)
			if o.HeldUntil != 0 {
				tx.chargeHold(key, o.Blob, 1)
			}
		}
	}
	for _, scope := range tx.scopesWith(codesTable) {
		v, u := tx.in(scope), usageRecord{}
		for range v.kv.Scan(codesTable, nil, nil) {
			u.codes++
		}
		for range v.kv.Scan(validTable, nil, nil) {
			u.entries++
		}
		for _, row := range v.kv.Scan(entriesTable, nil, nil) {
			u.bytes += int64(len(row))
		}
		tx.charge(v.codesAccount(), u, 1)
	}
}

func (v *view) ScopeUsage(scope storeapi.Scope, visible storeapi.Visibility) artifact.Usage {
	var sum usageRecord
	for a, u := range v.accounts(account{scope: scope}.key()) {
		if visible(a.scope, a.namespace) {
			sum.add(u, 1)
		}
	}
	return artifact.Usage{Codes: sum.codes, Entries: sum.entries, Objects: sum.objects, Bytes: sum.bytes}
}
