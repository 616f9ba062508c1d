package store

import (
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// A blob is stored once, however many scopes have it. A scope owns it while one of its codes or entries
// names it. Only then can a reader of that scope fetch it by digest, or name it without uploading it.
// An object's blob is read by its key, so objects own none.
//
// A count of 0 is kept only for a blob that nothing refers to, since a worker may be about to download it.
const ownersTable kv.Table = "blob-owners" // digest, scope → references

func ownerKey(digest artifact.Digest, scope storeapi.Scope) []byte {
	return append(digest[:], scope...)
}

// isOwned reports whether one of the scopes owns a blob. Before the owners have been counted, there is only the default scope.
func (v *view) isOwned(digest artifact.Digest, scopes storeapi.Scopes) bool {
	if v.head.ownersCounted == 0 {
		return slices.Contains(scopes.All(), storeapi.DefaultScope)
	}
	return slices.ContainsFunc(scopes.All(), func(scope storeapi.Scope) bool { return v.kv.Get(ownersTable, ownerKey(digest, scope)) != nil })
}

func (tx *txn) addOwner(blob artifact.Blob, change int64) (count int64) {
	key := ownerKey(blob.Digest, tx.kv.scope)
	before := tx.number(ownersTable, key)
	count = before + change
	if before == 0 || count == 0 {
		tx.chargeCodes(usageRecord{bytes: change * blob.Size})
	}
	tx.putNumber(ownersTable, key, count)
	return count
}

// retainOwned is [txn.retain] for the blobs of a code or an entry. Each must come with the change, or be owned by one of its scopes.
func (tx *txn) retainOwned(blobs ...artifact.Blob) error {
	if tx.head.ownersCounted == 0 {
		return tx.retain(blobs...)
	}
	payload := tx.payloadBlobs()
	missing := slices.DeleteFunc(slices.Clone(blobs), func(blob artifact.Blob) bool {
		_, brought := payload[blob.Digest]
		return brought || tx.isOwned(blob.Digest, tx.change.Scopes)
	})
	if len(missing) > 0 {
		return missingBlobs(missing)
	}
	if err := tx.retain(blobs...); err != nil {
		return err
	}
	for _, blob := range blobs {
		tx.addOwner(blob, 1)
	}
	return nil
}

// releaseOwned undoes [txn.retainOwned].
func (tx *txn) releaseOwned(mode freeMode, blobs ...artifact.Blob) {
	for _, blob := range blobs {
		tx.release(mode, blob)
		if tx.head.ownersCounted != 0 && tx.addOwner(blob, -1) == 0 {
			if record, found := tx.blob(blob.Digest); !found || record.refs > 0 {
				tx.kv.Delete(ownersTable, ownerKey(blob.Digest, tx.kv.scope))
			}
		}
	}
}

// endUnused takes a blob that nothing refers to off the list of those, before it is used again or dropped.
func (tx *txn) endUnused(digest artifact.Digest, record blobRecord) {
	tx.kv.Delete(unusedTable, record.unusedKey(digest))
	for key := range tx.kv.Scan(ownersTable, digest[:], nil) {
		tx.kv.Delete(ownersTable, key)
	}
}

// countOwners fills this table and usageTable from the records, once after an upgrade from version 1 or a restore.
func (tx *txn) countOwners() {
	if tx.head.ownersCounted != 0 || tx.head.restoring != 0 || tx.Version() < storeapi.Version2 {
		return
	}
	tx.head.ownersCounted = 1
	tx.countUsage()
	for key := range tx.kv.Scan(ownersTable, nil, nil) {
		tx.kv.Delete(ownersTable, key)
	}
	for _, scope := range tx.scopesWith(codesTable) {
		tx.within(scope, func() {
			for _, blobs := range tx.codeBlobs() {
				for _, blob := range blobs {
					tx.addOwner(blob, 1)
				}
			}
		})
	}
	tx.writeCharges()
	tx.addedToCodes = 0 // none of it is new
}
