package cluster_test

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/artifactd/artifactd/internal/testing/crashfs"
)

// A fault is one kind of step in a schedule.
type fault string

const (
	killOne      fault = "kill"
	killAll      fault = "kill all"
	powerLossOne fault = "power loss"
	powerLossAll fault = "power loss on all"
	fullDisk     fault = "full disk"
	fullDiskAll  fault = "full disk on all"
	pauseOne     fault = "pause"
	isolateOne   fault = "isolate"
	cutLink      fault = "cut a link"
	addNode      fault = "add a node"
	removeNode   fault = "remove a node"
	eraseDisk    fault = "erase a disk"
	transferLead fault = "transfer the leadership"
	compactAll   fault = "collect and compact"
	bucketDown   fault = "take the bucket down"
	loseAnswers  fault = "lose the bucket's answers"
	// ignoreSyncs is never drawn. It breaks the disks, to show that the checks can fail.
	ignoreSyncs fault = "ignore syncs"
)

// A step is one fault, which lasts until a later step repairs it.
type step struct {
	repair bool // first undo every fault and start every node, without waiting for them
	writes int  // then wait for this many acknowledged writes
	fault  fault
	leader bool // the fault is aimed at the leader, if there is one
	node   int  // and otherwise at this node, modulo their number
	// at is a pattern for [crashfs.Op.Matches]. The fault comes just before the
	// disk makes such a change, or after a while if it is asked for none. One of
	// requestsOfABucket stands for the moment between that request and its answer.
	at   string
	odds crashfs.Odds // of a power loss
}

// A schedule is all that a seed decides. How its steps interleave with the nodes' work is up to the machine.
type schedule struct {
	seed    uint64
	nodes   int
	logSize string
	bucket  bool
	steps   []step
}

// Changes to a data folder before which a fault is likely to do harm.
var (
	changesOfAWrite = []string{
		"write node/raft/*.log", "sync node/raft/*.log", "sync node/raft/*.log", "sync node/raft", "remove node/raft/*.log",
		"write node/state.db", "sync node/state.db", "sync node/state.db", "rename node/raft/snapshot.json",
		"sync node/uploads", "sync node/uploads/*/*", "sync node/uploads/*", "link node/blobs/*", "sync node/blobs", "remove node/uploads/*",
	}
	changesOfAStart      = []string{"sync node/raft/votes", "sync node/raft/votes", "sync node/raft/*.log", "sync node/raft", "sync node", "sync node/*.new", "sync ."}
	changesOfACompaction = []string{"write node/state.db.new", "sync node/state.db.new", "rename node/state.db", "sync node", "sync node"}
)

var requestsOfABucket = []string{"bucket PUT /blobs/", "bucket PUT /blobs/", "bucket DELETE /blobs/", "bucket PUT /index/", "bucket GET /blobs/"}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// drawSchedule returns a few random faults, and then a power loss on all nodes.
func drawSchedule(seed uint64) schedule {
	random := rand.New(rand.NewPCG(seed, 0))
	// With the small log, a node that was away needs a snapshot.
	s := schedule{seed: seed, nodes: oneOf(random, 1, 1, 3, 3, 3, 3, 3, 3, 3, 5), logSize: oneOf(random, "32KiB", "32KiB", "1MiB")}
	nodes, last := s.nodes, fault("")
	for left := 3 + random.IntN(3); left > 0; left-- {
		next := step{fault: powerLossAll, leader: random.IntN(2) == 0, node: random.IntN(60), writes: oneOf(random, 0, 3, 8, 15)}
		if left > 1 {
			next.fault = drawFault(random, nodes)
		}
		allStopped := last == killAll || last == powerLossAll || nodes == 1 && (last == killOne || last == powerLossOne)
		next.repair = allStopped || random.IntN(2) == 0
		switch next.fault {
		case powerLossOne, powerLossAll:
			next.odds = crashfs.RandomOdds(random)
			fallthrough
		case killOne, killAll, fullDisk, fullDiskAll:
			switch {
			case last == compactAll:
				next.writes, next.at = 0, oneOf(random, changesOfACompaction...)
			case next.writes == 0 && (last == "" || allStopped || last == addNode || last == eraseDisk):
				next.at = oneOf(random, changesOfAStart...)
			case random.IntN(4) > 0:
				next.at = oneOf(random, changesOfAWrite...)
			}
		case addNode:
			nodes++
		case removeNode:
			nodes--
		}
		s.steps, last = append(s.steps, next), next.fault
	}
	return s
}

// withBucket gives a schedule's cluster a bucket, aims half of its crashes at the bucket's requests, and adds the bucket's own faults.
func withBucket(s schedule) schedule {
	random := rand.New(rand.NewPCG(s.seed, 1<<32))
	var steps []step
	for _, next := range s.steps {
		if next.at != "" && next.writes > 0 && random.IntN(2) == 0 {
			next.at = oneOf(random, requestsOfABucket...)
		}
		if random.IntN(3) == 0 {
			steps = append(steps, step{repair: next.repair, writes: next.writes, fault: oneOf(random, bucketDown, loseAnswers, compactAll)})
		}
		steps = append(steps, next)
	}
	s.bucket, s.steps = true, steps
	return s
}

func drawFault(random *rand.Rand, nodes int) fault {
	faults := []fault{killOne, killOne, killAll, powerLossOne, powerLossOne, powerLossAll, fullDisk, fullDiskAll, pauseOne, compactAll}
	if nodes < 5 {
		faults = append(faults, addNode)
	}
	if nodes > 1 {
		faults = append(faults, pauseOne, isolateOne, isolateOne, cutLink, removeNode, transferLead)
	}
	if nodes > 2 { // the others must be a quorum
		faults = append(faults, eraseDisk)
	}
	return oneOf(random, faults...)
}

func (s step) String() string {
	var text strings.Builder
	if s.repair {
		text.WriteString("repair, ")
	}
	fmt.Fprintf(&text, "%d writes, %s", s.writes, s.fault)
	if s.at != "" {
		fmt.Fprintf(&text, " at %q", s.at)
	}
	if s.fault == powerLossOne || s.fault == powerLossAll {
		fmt.Fprintf(&text, " keeping %+v", s.odds)
	}
	return text.String()
}

func (s schedule) String() string {
	text := fmt.Sprintf("seed %d: %d nodes, --log-size %s, bucket: %v", s.seed, s.nodes, s.logSize, s.bucket)
	for _, step := range s.steps {
		text += "\n  " + step.String()
	}
	return text
}
