package raftfsm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/raftfsm"
	"github.com/artifactd/artifactd/store"
)

type failer interface{ Fatal(...any) }

func check(t failer, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

type replica struct {
	*raftfsm.FSM
	store     storeapi.Store
	snapshots *raftfsm.Snapshots
}

func openReplica(dir string) (r replica, err error) {
	if r.store, err = store.Open(dir, store.Options{HasLog: true}); err != nil {
		return r, err
	}
	r.snapshots, err = raftfsm.OpenSnapshots(filepath.Join(dir, "snapshot.json"), r.store, func(uint64, uint64) error { return nil })
	r.FSM = raftfsm.New(r.store, r.snapshots)
	return r, err
}

func newReplica(t failer, dir string) replica {
	check(t, os.RemoveAll(dir))
	r, err := openReplica(dir)
	check(t, err)
	return r
}

func (r replica) checksum(t failer) string {
	report, err := r.store.Scrub(context.Background(), storeapi.Scrub{})
	check(t, err)
	return report.Checksum
}

// install does what Raft does with a snapshot from a leader.
func (r replica) install(index uint64, data []byte) error {
	sink, _ := r.snapshots.Create(raft.SnapshotVersionMax, index, 1, raft.Configuration{}, 0, nil)
	if _, err := sink.Write(data); err != nil {
		return err
	}
	_ = sink.Close()
	_, received, err := r.snapshots.Open(sink.ID())
	if err != nil {
		return err
	}
	defer received.Close()
	return r.Restore(received)
}

func (r replica) dump(t failer) []byte {
	_, source, err := r.snapshots.Open("")
	check(t, err)
	defer source.Close()
	data, err := io.ReadAll(source)
	check(t, err)
	return data
}

func logEntry(t failer, index int, at time.Time, request storeapi.ID, command raftcmd.Command, payload storeapi.Payload) *raft.Log {
	data, err := raftcmd.Encode(request, command, payload)
	check(t, err)
	raftcmd.Stamp(data, at)
	return &raft.Log{Index: uint64(index), Data: data}
}

func putOf(key string, value []byte) (raftcmd.Command, storeapi.Payload) {
	blob := artifact.BlobOf(value)
	return &raftcmd.PutObject{ObjectKey: storeapi.ObjectKey{Namespace: "n", Key: key}, Blob: blob},
		storeapi.Payload{Inline: []storeapi.Inline{{Blob: blob, Stored: value}}}
}

// The second replica gets the log in batches, some of it twice, and a snapshot that is ahead of its index.
func TestReplicasAgreeWithAMapAndEachOtherHoweverTheLogArrives(t *testing.T) {
	dir := t.TempDir()
	property.Check(t, func(t *rapid.T) {
		leader, follower := newReplica(t, filepath.Join(dir, "a")), newReplica(t, filepath.Join(dir, "b"))
		defer leader.store.Close()
		defer follower.store.Close()
		want, now := map[string]artifact.Digest{}, time.Unix(1e9, 0)
		var log []*raft.Log
		var snapshot []byte
		count := rapid.IntRange(1, 40).Draw(t, "entries")
		dumpAt := rapid.IntRange(1, count).Draw(t, "dump")
		for index := 1; index <= count; index++ {
			key, value := fmt.Sprint(rapid.IntRange(0, 4).Draw(t, "key")), sample.Bytes("v", rapid.IntRange(0, 3).Draw(t, "value")*50)
			command, payload := putOf(key, value)
			switch step := rapid.IntRange(0, 9).Draw(t, "step"); {
			case step == 0 && index > 1: // a retry changes nothing
				log = append(log, &raft.Log{Index: uint64(index), Data: log[rapid.IntRange(0, index-2).Draw(t, "retried")].Data})
			case step == 1:
				command = &raftcmd.Touch{Reads: map[storeapi.Item]artifact.Revision{storeapi.ObjectItem(storeapi.ObjectKey{Namespace: "n", Key: key}): 1000}}
			case step < 4:
				command = &raftcmd.DeleteObject{ObjectKey: storeapi.ObjectKey{Namespace: "n", Key: key}}
				delete(want, key)
			default:
				want[key] = artifact.Sum(value)
			}
			if now = now.Add(2 * time.Second); len(log) < index {
				log = append(log, logEntry(t, index, now, storeapi.NewID(), command, payload))
			}
			if leader.Apply(log[index-1]); index == dumpAt {
				snapshot = leader.dump(t)
			}
		}
		before, index := rapid.IntRange(0, count).Draw(t, "before"), rapid.IntRange(1, dumpAt).Draw(t, "index")
		follower.ApplyBatch(log[:before])
		check(t, follower.install(uint64(index), snapshot))
		follower.ApplyBatch(log[rapid.IntRange(0, index).Draw(t, "replay"):])

		got, distinct := map[string]artifact.Digest{}, map[artifact.Digest]bool{}
		usage, err := storeapi.Read(follower.store, func(v storeapi.View) (artifact.Usage, error) {
			for key := range 5 {
				if o, err := v.Object(storeapi.ObjectKey{Namespace: "n", Key: fmt.Sprint(key)}); err == nil {
					got[fmt.Sprint(key)], distinct[o.Blob.Digest] = o.Blob.Digest, true
				}
			}
			return v.Usage(), nil
		})
		check(t, err)
		if !maps.Equal(got, want) || usage.Objects != int64(len(want)) || usage.Blobs != int64(len(distinct)) || follower.checksum(t) != leader.checksum(t) {
			t.Fatalf("got %v with %+v, want %v and the leader's checksum", got, usage, want)
		}
		follower.Apply(logEntry(t, count+1, now, storeapi.ID{}, &raftcmd.Evict{}, storeapi.Payload{}))
		if status, _ := follower.store.Status(); status.Usage != (artifact.Usage{}) {
			t.Fatalf("evicting everything left %+v", status.Usage)
		}
	})
}

func TestARequestIsRememberedForTwoMinutesAndThenPruned(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.store.Close()
	command, payload := putOf("key", nil)
	request, start := storeapi.NewID(), time.Unix(1e9, 0)
	revision := func(index int, after time.Duration, request storeapi.ID, command raftcmd.Command) artifact.Revision {
		return r.Apply(logEntry(t, index, start.Add(after), request, command, payload)).(storeapi.Outcome).Revision
	}
	revision(1, 0, request, command)
	revision(2, 2*time.Minute, storeapi.ID{}, &raftcmd.Prune{})
	if got := revision(3, 2*time.Minute, request, command); got != 1 {
		t.Errorf("a retry made revision %d", got)
	}
	revision(4, time.Hour, storeapi.ID{}, &raftcmd.Prune{})
	if prunable, _ := storeapi.Read(r.store, func(v storeapi.View) (bool, error) { return v.Prunable(start.Add(time.Hour)), nil }); prunable {
		t.Error("old rows are left")
	}
	// The event is gone too, so a watcher from before it is told to start afresh.
	status, _ := r.store.Status()
	_ = r.store.Watch(t.Context(), storeapi.ObjectFeed, artifact.Cursor{History: status.History}, func(events []artifact.Event) error {
		if events[0].Kind != artifact.EventResync {
			t.Errorf("got %+v", events)
		}
		return io.EOF
	})
}

func TestAnExpiryIsAuditedOnlyIfItDropsSomething(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.store.Close()
	named := func(code byte) raftcmd.Command {
		return &raftcmd.Publish{Publication: artifact.Publication{Code: artifact.Code{Hash: artifact.Digest{code}}, Name: "m"}}
	}
	for i, command := range []raftcmd.Command{named(1), named(2), &raftcmd.Expire{}, &raftcmd.Expire{}} {
		r.Apply(logEntry(t, i+1, time.Unix(1e9, 0), storeapi.NewID(), command, storeapi.Payload{}))
	}
	records, err := storeapi.Read(r.store, func(v storeapi.View) ([]artifact.AuditRecord, error) { return v.AuditLog(2), nil })
	if err != nil || len(records) != 1 || records[0].Action != "expire" {
		t.Errorf("after the publications the log has %+v, %v", records, err)
	}
}

func TestADamagedSnapshotChangesNothingAndIsNotRecorded(t *testing.T) {
	dir := t.TempDir()
	leader, follower := newReplica(t, t.TempDir()), newReplica(t, dir)
	defer leader.store.Close()
	command, payload := putOf("key", sample.Bytes("v", 5000))
	leader.Apply(logEntry(t, 5, time.Now(), storeapi.NewID(), command, payload))
	good, empty := leader.dump(t), follower.checksum(t)
	flipped := bytes.Clone(good)
	flipped[len(good)/2] ^= 1
	for _, bad := range [][]byte{flipped, good[:len(good)-2]} {
		if err := follower.install(5, bad); err == nil || follower.checksum(t) != empty || follower.snapshots.Latest().Index != 0 {
			t.Fatalf("got %v, and a snapshot at %d", err, follower.snapshots.Latest().Index)
		}
	}

	// A database that is behind the record has lost what the log no longer has.
	check(t, errors.Join(follower.install(5, good), follower.store.Close(), os.Remove(filepath.Join(dir, storeapi.DatabaseFile))))
	follower, err := openReplica(dir)
	if !errors.Is(err, storeapi.ErrDamaged) {
		t.Fatalf("got %v", err)
	}
	check(t, follower.store.Close())
}

func TestAnEntryThatCannotBeReadStopsTheStoreByName(t *testing.T) {
	replace := func(old, later string) func([]byte) []byte {
		return func(data []byte) []byte { return bytes.Replace(data, []byte(old), []byte(later), 1) }
	}
	for want, spoil := range map[string]func([]byte) []byte{
		"command format 9 is unknown": func(data []byte) []byte { return append([]byte{9}, data[1:]...) },
		"field 15 of a command":       func(data []byte) []byte { return append(data, 15<<3|2, 0) },
		`command "rewrite"`:           replace("restore", "rewrite"),
		`unknown field "subject"`:     replace("session", "subject"),
		`restore action "merge"`:      replace("clear", "merge"),
		"cluster version 9 is unknown": func([]byte) []byte {
			return logEntry(t, 1, time.Now(), storeapi.NewID(), &raftcmd.Upgrade{Version: 9}, storeapi.Payload{}).Data
		},
	} {
		r := newReplica(t, t.TempDir())
		entry := logEntry(t, 1, time.Now(), storeapi.NewID(), &raftcmd.Restore{RestoreStep: storeapi.RestoreStep{Action: "clear"}}, storeapi.Payload{})
		entry.Data = spoil(entry.Data)
		r.Apply(entry)
		r.Apply(logEntry(t, 2, time.Now(), storeapi.NewID(), &raftcmd.Mark{}, storeapi.Payload{}))
		if err := r.store.Err(); err == nil || !strings.Contains(err.Error(), want) || r.store.Index() != 0 {
			t.Errorf("got %v at index %d, want %q and no entry skipped", err, r.store.Index(), want)
		}
		check(t, r.store.Close())
	}
}
