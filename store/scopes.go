package store

import (
	"bytes"
	"iter"
	"slices"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// A view stands in one scope, and sees only that scope's rows of a table. The default scope's rows are
// in the table itself, as they were before there were scopes. Those of all other scopes are in a second
// table, under keys that start with the scope. layers.go reads through several scopes.

// commonTables are the same in every scope. Their rows are about blobs or about the cluster, or else name their scope.
var commonTables = map[kv.Table]bool{
	headTable: true, requestsTable: true, migrationsTable: true, horizonTable: true,
	tokensTable: true, tokenNamesTable: true, auditTable: true, auditCountsTable: true,

	blobsTable: true, unusedTable: true, kv.Bulk: true, ownersTable: true,
	chunkListsTable: true, chunkSummariesTable: true, chunkIndexTable: true,
	bucketTable: true, placementsTable: true, tombstonesTable: true,

	closedTable: true, retirementsTable: true, backedgesTable: true, transferredTable: true, leasesTable: true,
	recencyTable: true, sparedTable: true, deadlinesTable: true, holdsTable: true, heldBytesTable: true, usageTable: true, quotasTable: true, quotaUsageTable: true,
	feeds[storeapi.CodeFeed].table: true, feeds[storeapi.ObjectFeed].table: true, prunedTable: true,
}

// scopedRows is the database as one scope sees it.
type scopedRows struct {
	*kv.Tx
	scope storeapi.Scope
}

func (r scopedRows) in(scope storeapi.Scope) scopedRows { return scopedRows{r.Tx, scope} }

func secondTable(table kv.Table) kv.Table { return "scoped-" + table }

// scopePrefix starts a scope's keys. That of the default scope is empty.
func scopePrefix(scope storeapi.Scope) []byte {
	if scope == storeapi.DefaultScope {
		return nil
	}
	return append([]byte(scope), 0)
}

// locate returns where a row of the scope is.
func (r scopedRows) locate(table kv.Table, key []byte) (kv.Table, []byte) {
	if r.scope == storeapi.DefaultScope || commonTables[table] {
		return table, key
	}
	return secondTable(table), append(scopePrefix(r.scope), key...)
}

func (r scopedRows) Get(table kv.Table, key []byte) []byte { return r.Tx.Get(r.locate(table, key)) }

func (r scopedRows) Delete(table kv.Table, key []byte) { r.Tx.Delete(r.locate(table, key)) }

func (r scopedRows) Put(table kv.Table, key, value []byte) {
	table, key = r.locate(table, key)
	r.Tx.Put(table, key, value)
}

func (r scopedRows) Scan(table kv.Table, prefix, from []byte) iter.Seq2[[]byte, []byte] {
	second, start := r.locate(table, nil)
	if second == table {
		return r.Tx.Scan(table, prefix, from)
	}
	return func(yield func(key, value []byte) bool) {
		for key, value := range r.Tx.Scan(second, slices.Concat(start, prefix), slices.Concat(start, from)) {
			if !yield(key[len(start):], value) {
				return
			}
		}
	}
}

// in returns the same state as another scope sees it.
func (v *view) in(scope storeapi.Scope) *view {
	if scope == v.kv.scope {
		return v
	}
	return &view{kv: v.kv.in(scope), head: v.head}
}

// within has the change work in another scope while do runs.
func (tx *txn) within(scope storeapi.Scope, do func()) {
	before := tx.kv
	tx.kv = tx.kv.in(scope)
	do()
	tx.kv = before
}

// scopesWith lists the default scope, and every other that has a row in a table.
func (v *view) scopesWith(table kv.Table) storeapi.Scopes {
	scopes := storeapi.Scopes{storeapi.DefaultScope}
	for from, more := []byte(nil), true; more; {
		more = false
		for key := range v.kv.Tx.Scan(secondTable(table), nil, from) {
			name, _, _ := bytes.Cut(key, []byte{0})
			scopes, from, more = append(scopes, storeapi.Scope(name)), append(bytes.Clone(name), 1), true
			break
		}
	}
	return scopes
}
