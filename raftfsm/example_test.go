package raftfsm_test

import (
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/raftfsm"
	"github.com/artifactd/artifactd/store"
)

func Example() {
	dir, _ := os.MkdirTemp("", "raftfsm")
	defer os.RemoveAll(dir)
	s, err := store.Open(dir, store.Options{HasLog: true})
	if err != nil {
		log.Panic(err)
	}
	defer s.Close()
	snapshots, err := raftfsm.OpenSnapshots(filepath.Join(dir, "snapshot.json"), s, func(_, _ uint64) error { return nil })
	if err != nil {
		log.Panic(err)
	}

	config, entries := raft.DefaultConfig(), raft.NewInmemStore()
	config.LocalID, config.LogOutput = "n1", io.Discard
	config.NoSnapshotRestoreOnStart = true // the database has the state already
	_, transport := raft.NewInmemTransport("")
	node, err := raft.NewRaft(config, raftfsm.New(s, snapshots), entries, entries, snapshots, transport)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(node.State(), node.Shutdown().Error())
	// Output: Follower <nil>
}
