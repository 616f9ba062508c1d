package raftlog_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/internal/cluster/raftlog"
	"github.com/artifactd/artifactd/internal/testing/property"
)

func check(t interface{ Fatal(...any) }, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func entry(index, term uint64) *raft.Log {
	return &raft.Log{Index: index, Term: term, Data: bytes.Repeat(fmt.Appendf(nil, "<entry %d>", index), int(index%5)+1)}
}

func TestItBehavesLikeASliceThatACrashCutsBackToTheLastSync(t *testing.T) {
	dir := t.TempDir()
	property.Check(t, func(t *rapid.T) {
		check(t, os.RemoveAll(dir))
		log, err := raftlog.Open(dir, 600)
		check(t, err)
		defer func() { _ = log.Close() }()
		var terms []uint64 // of the entries from first on
		first, synced, term := uint64(1), 0, uint64(1)
		next := func() uint64 { return first + uint64(len(terms)) }
		for range 12 {
			switch n := rapid.IntRange(1, 6).Draw(t, "n"); rapid.IntRange(0, 8).Draw(t, "step") {
			case 0:
				check(t, log.Sync())
				synced = len(terms)
			case 1:
				check(t, log.Close())
				log, err = raftlog.Open(dir, 600)
				check(t, err)
				terms = terms[:synced]
				check(t, log.DeleteRange(0, first-1)) // older entries may be back
			case 2:
				n = min(n, len(terms))
				check(t, log.DeleteRange(0, first+uint64(n)-1))
				first, terms = first+uint64(n), terms[n:]
				synced = len(terms)
			case 3:
				if n < len(terms) {
					check(t, log.DeleteRange(next()-uint64(n), next()-1))
					terms, term = terms[:len(terms)-n], term+1
					synced = len(terms)
				}
			case 4: // a snapshot from a later leader
				term++
				check(t, log.Rebase(first+uint64(n), term))
				first, terms, synced = first+uint64(n)+1, nil, 0
			default:
				for range n {
					check(t, log.Append([]*raft.Log{entry(next(), term)}))
					terms = append(terms, term)
				}
			}
			gotFirst, _ := log.FirstIndex()
			gotLast, _ := log.LastIndex()
			if len(terms) == 0 && gotLast != 0 || len(terms) > 0 && (gotFirst != first || gotLast != next()-1) {
				t.Fatalf("got entries %d to %d, want %d from %d", gotFirst, gotLast, len(terms), first)
			}
			for i, term := range terms {
				var got raft.Log
				want := entry(first+uint64(i), term)
				if err := log.GetLog(want.Index, &got); err != nil || got.Term != term || !bytes.Equal(got.Data, want.Data) {
					t.Fatalf("got %+v, %v; want %+v", got, err, want)
				}
			}
		}
	})
}

func spoil(t *testing.T, path, text string) {
	data, err := os.ReadFile(path)
	check(t, err)
	data[bytes.Index(data, []byte(text))] ^= 1
	check(t, os.WriteFile(path, data, 0o600))
}

func TestATornWriteIsDroppedButDamageToADurableEntryIsReported(t *testing.T) {
	for spoiled, wantLast := range map[int]uint64{1: 0, 2: 0, 3: 2, 4: 3} {
		dir := t.TempDir()
		log, err := raftlog.Open(dir, 1<<20)
		check(t, err)
		check(t, log.StoreLogs([]*raft.Log{entry(1, 1), entry(2, 1)}))
		check(t, errors.Join(log.StoreLogs([]*raft.Log{entry(3, 1), entry(4, 1)}), log.Close()))
		spoil(t, filepath.Join(dir, "00000000000000000001.log"), fmt.Sprintf("<entry %d>", spoiled))

		if log, err = raftlog.Open(dir, 1<<20); wantLast == 0 {
			if !errors.Is(err, raftlog.ErrDamaged) {
				t.Errorf("entry %d: got %v, want damage", spoiled, err)
			}
			continue
		}
		check(t, err)
		if last, _ := log.LastIndex(); last != wantLast {
			t.Errorf("entry %d: the log ends at %d, want %d", spoiled, last, wantLast)
		}
		check(t, log.Close())
	}
}

func TestVotesSyncTheLogNeedNoSpaceAndSurviveAFlippedBit(t *testing.T) {
	dir := t.TempDir()
	log, err := raftlog.Open(dir, 1<<20)
	check(t, err)
	defer log.Close()
	votes, err := raftlog.OpenVotes(log)
	check(t, err)
	path := filepath.Join(dir, "votes")
	before, _ := os.Stat(path)
	check(t, errors.Join(log.Append([]*raft.Log{entry(1, 1)}), votes.SetUint64([]byte("term"), 7), votes.Close()))
	if after, _ := os.Stat(path); !log.Durable(1) || !os.SameFile(before, after) || before.Size() != after.Size() {
		t.Error("a new term left the log unsynced, or took new space")
	}

	spoil(t, path, "term")
	votes, err = raftlog.OpenVotes(log)
	check(t, err)
	if term, _ := votes.GetUint64([]byte("term")); term != 7 {
		t.Errorf("the term is %d", term)
	}
	check(t, votes.Close())
	spoil(t, path, "term") // the open has repaired the first copy
	spoil(t, path, "term")
	if _, err := raftlog.OpenVotes(log); !errors.Is(err, raftlog.ErrDamaged) {
		t.Errorf("with both copies damaged: %v", err)
	}
}

func TestALaterFormatIsRefusedByName(t *testing.T) {
	dir := t.TempDir()
	log, err := raftlog.Open(dir, 1<<20)
	check(t, err)
	votes := fmt.Appendf(nil, "%-4092s", `{"format":9}`)
	check(t, os.WriteFile(filepath.Join(dir, "votes"), binary.BigEndian.AppendUint32(votes, crc32.Checksum(votes, crc32.MakeTable(crc32.Castagnoli))), 0o600))
	_, votesErr := raftlog.OpenVotes(log)
	check(t, errors.Join(log.Close(), os.WriteFile(filepath.Join(dir, "1.log"), []byte("ARTRLOG\x09 and so on"), 0o600)))
	_, logErr := raftlog.Open(dir, 1<<20)
	for _, err := range []error{votesErr, logErr} {
		if err == nil || !strings.Contains(err.Error(), "format 9 is unknown") {
			t.Errorf("got %v", err)
		}
	}
}
