package kv

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

func TestALaterFormatIsRefusedByNameAndIsNoDamage(t *testing.T) {
	path, key := filepath.Join(t.TempDir(), "db"), []byte(positionTable)
	db, err := Open(path, Options{})
	if err == nil {
		later := func(tx *bbolt.Tx) error { return tx.Bucket(key).Put(key, seal(positionTable, key, []byte{9})) }
		err = errors.Join(db.file.Update(later), db.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Open(path, Options{}); err == nil || errors.Is(err, storeapi.ErrDamaged) || !strings.Contains(err.Error(), "database format 9 is unknown") {
		t.Errorf("got %v", err)
	}
}
