package raftlog_test

import (
	"bytes"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/cluster/raftlog"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/internal/testing/crashfs"
)

func TestALogReopenedAfterAFullDiskHasExactlyWhatWasStored(t *testing.T) {
	d, random := crashfs.Mount(t), rand.New(rand.NewPCG(1, 0))
	dir := filepath.Join(d.Dir, "raft")
	log, err := raftlog.Open(dir, 16<<10)
	check(t, err)
	var stored [][]byte
	for round := range 60 {
		d.SetFree(random.Int64N(8) * crashfs.PageSize)
		for err == nil {
			var batch []*raft.Log
			for i := range 1 + random.IntN(3) {
				batch = append(batch, &raft.Log{Index: uint64(len(stored) + 1 + i), Term: 1, Data: bytes.Repeat([]byte{byte(1 + round)}, random.IntN(3000))})
			}
			if err = log.StoreLogs(batch); err == nil {
				for _, entry := range batch {
					stored = append(stored, entry.Data)
				}
			}
		}
		if !disk.IsFull(err) {
			t.Fatal(err)
		}
		check(t, log.Reopen())
		if round%3 == 0 {
			check(t, log.Close())
			_, err = d.PowerOn(crashfs.RandomOdds(random), random)
			check(t, err)
			log, err = raftlog.Open(dir, 16<<10)
			check(t, err)
		}
		var last uint64
		if last, err = log.LastIndex(); last != uint64(len(stored)) {
			t.Fatalf("round %d: the log ends at %d, and %d entries were stored", round, last, len(stored))
		}
	}
	for i, want := range stored {
		var entry raft.Log
		if check(t, log.GetLog(uint64(i+1), &entry)); !bytes.Equal(entry.Data, want) {
			t.Fatalf("entry %d has other bytes", i+1)
		}
	}
	check(t, log.Close())
}
