package store

import (
	"fmt"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// The store's version is the format of its database, so a build that does not know it refuses the folder.

// versionMarker is the table name of a dump's first row, whose value is the version. A dump of
// version 1 has no such row. An artifactctl of any release can still check the backup. A node that knows
// only version 1 refuses the row for its empty key, and prints this name, which tells the operator why.
const versionMarker kv.Table = "this backup needs a later artifactd"

func markedVersion(table kv.Table, value []byte) (_ storeapi.Version, isMarker bool) {
	if table != versionMarker || len(value) != 1 {
		return 0, false
	}
	return storeapi.Version(value[0]), true
}

// checkingVersion passes a backup's rows on to visit, unless they are of a later version than the store.
func (s *replica) checkingVersion(visit kv.Inserter) kv.Inserter {
	return func(table kv.Table, key, value []byte) error {
		version, isMarker := markedVersion(table, value)
		if !isMarker {
			return visit(table, key, value)
		}
		if version > s.Version() {
			return artifact.Refuse(artifact.Conflict, "the backup is of cluster version %d, and this store is at version %d; upgrade every node first",
				version, s.Version())
		}
		return nil
	}
}

func (s *replica) Version() storeapi.Version {
	head, _ := s.db.Head()
	return head.Version()
}

func (v *view) Version() storeapi.Version { return v.kv.Head().Version() }

func (tx *txn) Upgrade(version storeapi.Version) error {
	if version > storeapi.Latest {
		return fmt.Errorf("cluster version %d is unknown to this build, which speaks up to %d", version, storeapi.Latest)
	}
	tx.kv.SetVersion(max(version, tx.Version()))
	tx.countOwners()
	return nil
}
