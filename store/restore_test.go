package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A full disk deletes small blobs ahead of the changes that drop them. If the node then crashes, it applies
// those changes to a database without them. Were it to finish clearing early as the leader, its peers would keep old rows.
func TestClearingForARestoreTakesTheSameStepsAfterACrashOnAFullDisk(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	open := func(dir string) *replica {
		opened, err := Open(dir, Options{HasLog: true})
		check(err)
		t.Cleanup(func() { check(opened.Close()) })
		s := opened.(*replica)
		s.stop() // so that only the test flushes
		s.background.Wait()
		return s
	}
	apply := func(s *replica, do func(*txn) error) {
		outcome, err := s.Apply(storeapi.Change{Index: s.Index() + 1}, func(tx storeapi.Tx) (any, error) { return nil, do(tx.(*txn)) })
		check(errors.Join(err, outcome.Result(nil)))
	}
	s := open(t.TempDir())
	apply(s, func(tx *txn) error { return tx.Upgrade(storeapi.Version2) })
	apply(s, func(tx *txn) error { // what an interrupted restore leaves
		for i := range clearBatch / 3 {
			payload, blob, err := s.PackStream(strings.NewReader(fmt.Sprint(i)), -1)
			tx.change.Payload = payload
			check(errors.Join(err, tx.PutObject(storeapi.ObjectKey{Namespace: "n", Key: fmt.Sprint(i)}, blob)))
		}
		tx.head.restoring = 1
		return nil
	})
	check(s.Flush())
	clearAll := func(s *replica) (sums []string) {
		for more := true; more; {
			apply(s, func(tx *txn) (err error) {
				more, err = tx.Restore(&storeapi.RestoreStep{Session: 1, Action: clearRestore})
				sums = append(sums, tx.Checksum())
				return err
			})
		}
		return sums
	}
	want := clearAll(s)

	check(s.freeBeforeFlush(cleanup{}))
	crashed := t.TempDir()
	database, err := os.ReadFile(s.path(storeapi.DatabaseFile))
	check(errors.Join(err, os.WriteFile(filepath.Join(crashed, storeapi.DatabaseFile), database, 0o600)))
	if got := clearAll(open(crashed)); len(want) < 2 || fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("the steps gave the states %v, and after the crash %v", want, got)
	}
}
