package raftlog_test

import (
	"errors"
	"math/rand/v2"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/cluster/raftlog"
	"github.com/artifactd/artifactd/internal/testing/crashfs"
)

// Each run of a process opens the files, writes, and dies before a random change
// to the disk. The power then fails, or the next run finds the page cache whole.
// Whatever a run has stored or has read, every later run must read.
func TestTheLogAndTheVotesOutliveAnyMixOfKillsAndPowerLoss(t *testing.T) {
	d := crashfs.Mount(t)
	var changesLeft atomic.Int64
	d.Before(func(crashfs.Op) bool { return changesLeft.Add(-1) >= 0 })
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		check(t, d.Erase())
		var index, term uint64 // known to be stored
		run := func() error {
			log, err := raftlog.Open(filepath.Join(d.Dir, "raft"), 2<<10)
			if err != nil {
				return err
			}
			defer log.Close()
			votes, err := raftlog.OpenVotes(log)
			if err != nil {
				return err
			}
			defer votes.Close()
			lastIndex, _ := log.LastIndex()
			lastTerm, _ := votes.GetUint64([]byte("term"))
			if lastIndex < index || lastTerm < term {
				t.Fatalf("seed %d: got entry %d and term %d after entry %d and term %d", seed, lastIndex, lastTerm, index, term)
			}
			for index, term = lastIndex, lastTerm; ; {
				if random.IntN(2) == 0 {
					if err := votes.SetUint64([]byte("term"), term+1); err != nil {
						return err
					}
					term++
					continue
				}
				if err := log.StoreLog(&raft.Log{Index: index + 1, Term: term, Data: make([]byte, 700)}); err != nil {
					return err
				}
				index++
			}
		}
		for range 20 {
			changesLeft.Store(random.Int64N(20))
			if err := run(); errors.Is(err, raftlog.ErrDamaged) || changesLeft.Load() >= 0 {
				t.Fatalf("seed %d: %v", seed, err)
			}
			if random.IntN(2) == 0 {
				_, err := d.PowerOn(crashfs.Odds{Sectors: 0.5, Sizes: 0.5, Names: 0.5}, random)
				check(t, err)
			}
		}
	}
}
