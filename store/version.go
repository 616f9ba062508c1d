package store

import (
	"fmt"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// The store's version is the format of its database, so a build that does not speak it refuses the folder.

// versionMarker is the table of a dump's first row, which holds the version if that is above 1.
// An artifactctl of any release can check a backup that has the row. A node that speaks only
// version 1 refuses to restore it, since the row has no key, and quotes this name as it does so.
const versionMarker kv.Table = "this backup needs a later artifactd"

func markedVersion(table kv.Table, value []byte) (_ storeapi.Version, isMarker bool) {
	if table != versionMarker || len(value) != 1 {
		return 0, false
	}
	return storeapi.Version(value[0]), true
}

// withinVersion passes a backup's rows on to visit, unless they are of a later version than the store.
func (s *replica) withinVersion(visit kv.Inserter) kv.Inserter {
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
	return nil
}
