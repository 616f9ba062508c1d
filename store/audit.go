package store

import (
	"cmp"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const (
	auditTable       kv.Table = "audit"        // trail, serial → artifact.AuditRecord
	auditCountsTable kv.Table = "audit-counts" // one row: the records ever added to each trail
)

const (
	auditKept = 100_000 // of each trail
	auditPage = 1000
)

func (tx *txn) Audit(trail storeapi.Trail, action, subject string) {
	if tx.kv.scope != storeapi.DefaultScope {
		subject += " scope=" + tx.kv.scope.Name()
	}
	var counts [2]int64
	readFields(tx.kv.Get(auditCountsTable, []byte(auditCountsTable)), &counts[0], &counts[1])
	counts[trail]++
	tx.kv.Put(auditCountsTable, []byte(auditCountsTable), appendFields(nil, &counts[0], &counts[1]))

	record := artifact.AuditRecord{
		Serial: uint64(counts[0] + counts[1]), Time: tx.changeTime(), Revision: tx.Cursor().Revision,
		Actor: tx.change.Actor, Action: action, Subject: subject,
	}
	tx.kv.Put(auditTable, auditKey(trail, record.Serial), encode(record))
	if counts[trail] > auditKept {
		for oldest := range tx.kv.Scan(auditTable, []byte{byte(trail)}, nil) {
			tx.kv.Delete(auditTable, oldest)
			break
		}
	}
}

func auditKey(trail storeapi.Trail, serial uint64) []byte {
	return append([]byte{byte(trail)}, ordered(serial)...)
}

func (v *view) AuditLog(after uint64) []artifact.AuditRecord {
	records := []artifact.AuditRecord{}
	for _, trail := range []storeapi.Trail{storeapi.EntryTrail, storeapi.AdminTrail} {
		end := len(records) + auditPage
		for _, row := range v.kv.Scan(auditTable, []byte{byte(trail)}, auditKey(trail, after+1)) {
			records = append(records, decode[artifact.AuditRecord](row))
			if len(records) == end {
				break
			}
		}
	}
	slices.SortFunc(records, func(a, b artifact.AuditRecord) int { return cmp.Compare(a.Serial, b.Serial) })
	return records[:min(len(records), auditPage)]
}

// isAccessTable reports whether a table is about access to the cluster rather than its
// content. A restore leaves those alone, so it never brings back a revoked token.
func isAccessTable(table kv.Table) bool {
	return table == tokensTable || table == tokenNamesTable || table == auditTable || table == auditCountsTable
}
