package store

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// changer returns a store, and a function that applies a change to it at a time in seconds.
func changer(t *testing.T) (storeapi.Store, func(at int64, do func(*txn) error) error) {
	s, err := Open(t.TempDir(), Options{HasLog: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s, func(at int64, do func(*txn) error) error {
		outcome, err := s.Apply(storeapi.Change{Index: s.Index() + 1, Time: time.Unix(at, 0)}, func(tx storeapi.Tx) (any, error) { return nil, do(tx.(*txn)) })
		if err != nil {
			t.Fatal(err)
		}
		return outcome.Result(nil)
	}
}

func TestAFloodOfEntryRecordsPushesNoAdminRecordOut(t *testing.T) {
	s, change := changer(t)
	_ = change(1, func(tx *txn) error { // it refuses nothing
		tx.Audit(storeapi.AdminTrail, "token-create", "ci")
		for range auditKept + 5 {
			tx.Audit(storeapi.EntryTrail, "publish", "")
		}
		return nil
	})
	page := func(after uint64) []artifact.AuditRecord {
		records, _ := storeapi.Read(s, func(v storeapi.View) ([]artifact.AuditRecord, error) { return v.AuditLog(after), nil })
		return records
	}
	if first := page(0); len(first) != auditPage || first[0].Subject != "ci" || first[1].Serial != 7 {
		t.Errorf("the first page has %d records, and starts with %+v", len(first), first[:2])
	}
	if last := page(auditKept + 5); len(last) != 1 || last[0].Serial != auditKept+6 {
		t.Errorf("the last page is %+v", last)
	}
}

func TestTheAdminTrailIsTrimmedToo(t *testing.T) {
	s, change := changer(t)
	_ = change(1, func(tx *txn) error { // it refuses nothing
		entries, admins := int64(0), int64(auditKept-2)
		tx.kv.Put(auditCountsTable, []byte(auditCountsTable), appendFields(nil, &entries, &admins))
		for i := range 1000 {
			tx.Audit(storeapi.AdminTrail, "token-create", fmt.Sprint(i))
		}
		return nil
	})
	if records, _ := storeapi.Read(s, func(v storeapi.View) ([]artifact.AuditRecord, error) { return v.AuditLog(0), nil }); len(records) != 2 || records[0].Subject != "998" {
		t.Errorf("the two places left went to %.200v", records)
	}
}

func TestAnExpiredTokenGivesUpItsNameAndItsPlace(t *testing.T) {
	s, change := changer(t)
	create := func(at int64, name, secret string, lifetime int64) error {
		return change(at, func(tx *txn) error {
			_, err := tx.CreateToken(&artifact.TokenRequest{Grant: artifact.Grant{Name: name}, SHA256: artifact.Sum([]byte(secret)), Lifetime: lifetime})
			return err
		})
	}
	_ = change(1, func(tx *txn) error { // all the places but two
		for i := range maxTokens - 2 {
			tx.kv.Put(tokenNamesTable, fmt.Append(nil, i), []byte("x"))
		}
		return nil
	})
	for i, step := range []struct {
		at           int64
		name, secret string
		lifetime     int64
		want         error
	}{
		{100, "a", "first", 10, nil},
		{109, "a", "second", 10, artifact.Conflict},
		{109, "b", "first", 10, artifact.Conflict},
		{110, "a", "second", 10, nil},
		{110, "b", "third", 0, nil},
		{119, "c", "fourth", 0, artifact.Conflict},
		{120, "c", "fourth", 0, nil},
	} {
		if err := create(step.at, step.name, step.secret, step.lifetime); !errors.Is(err, step.want) {
			t.Errorf("step %d: got %v, want %v", i, err, step.want)
		}
	}
	for secret, want := range map[string]bool{"first": false, "second": false, "third": true, "fourth": true} {
		if _, found, err := s.Token(artifact.Sum([]byte(secret))); found != want || err != nil {
			t.Errorf("the %s token: found is %t, %v", secret, found, err)
		}
	}
}
