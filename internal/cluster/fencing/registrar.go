// Package fencing keeps a copied or outdated data folder from harming the cluster.
//
// Raft assumes that a member is one process, whose disk keeps all that it has acknowledged.
// A copy of a data folder breaks the first, and an old copy the second. The protocol that restores both:
//
//  1. Every start is a new incarnation of the member, and registers with each peer, then
//     again every second. A peer, as a witness, talks to the registered incarnation alone.
//  2. A witness refuses a new incarnation while the registered one answers. The one whose
//     address is not in the configuration stops.
//  3. A folder is suspect if it is a copy, or if a witness finds it stale: it never went through
//     the registered incarnation, or its log is shorter than the witness knows it to have been.
//  4. A suspect node neither sends nor receives Raft messages until it is registered with so many
//     voters that every quorum that the member was part of includes one of them. No other incarnation
//     can then complete a quorum, and those voters hold every entry and term that the member helped decide.
//  5. It then counts its vote in their highest term as cast, and votes for no log that ends
//     before the latest of theirs, not even its own. Once its own has caught up, it is no longer suspect.
package fencing

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/cluster/consensus"
	"github.com/artifactd/artifactd/internal/cluster/datadir"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
)

const (
	tickEvery     = 100 * time.Millisecond
	registerEvery = time.Second
	registerWait  = 3 * peer.HelloWait // a witness may have to wait for a rival that has hung
	// verdictWait is how long a node that has started stays out of Raft for a peer that does not answer.
	verdictWait = time.Second
)

// A FinalError stops a node that must not be started again until its operator has acted.
type FinalError struct{ error }

func (e FinalError) Unwrap() error { return e.error }

// A Registrar registers this node with its peers, and is their witness (witness.go).
type Registrar struct {
	group    *tasks.Group
	net      *peer.Network
	dir      *datadir.Dir
	raft     *consensus.Node
	onStale  func()
	register peer.Call[registration, verdict]

	// Run's goroutine owns the rest.
	started  time.Time
	searched time.Time // when it last looked for a rival at its earlier address
	answers  chan registrationAnswer
	attempts map[raft.ServerID]*attempt
	verdicts map[raft.ServerID]verdict // of the witnesses that have registered it since it became suspect
}

// New excludes a node, which has yet to be started, from Raft. onStale is called if a witness finds its folder stale.
func New(group *tasks.Group, net *peer.Network, dir *datadir.Dir, node *consensus.Node, onStale func()) *Registrar {
	f := &Registrar{
		group: group, net: net, dir: dir, raft: node, onStale: onStale, answers: make(chan registrationAnswer),
		attempts: map[raft.ServerID]*attempt{}, verdicts: map[raft.ServerID]verdict{},
	}
	f.register = peer.NewCall(net, peer.RegisterPath, f.witness)
	node.Exclude("node %s is registering with its peers", net.Name())
	return f
}

// Run keeps the node registered until it stops.
func (f *Registrar) Run() {
	f.started = time.Now()
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	for f.group.Ctx.Err() == nil {
		f.send()
		if f.raft.Excluded() != nil {
			f.tryToTakePart()
		} else if err := f.settle(); err != nil {
			f.group.Logger.Debug("this start could not be recorded", "error", err)
		}
		select {
		case answer := <-f.answers:
			f.receive(answer)
		case <-ticker.C:
		case <-f.group.Ctx.Done():
		}
	}
}

type attempt struct {
	pending, ended bool // one is under way; one has ended, in any way
	next           time.Time
}

type registrationAnswer struct {
	peer.Reply[verdict]
	to registration
}

// send starts the registrations that are due.
func (f *Registrar) send() {
	witnesses := slices.Concat(f.raft.Members(), f.latestVoters(), f.net.Unregistered.Take())
	for _, m := range f.net.Others(witnesses) {
		if f.attempts[m.ID] == nil {
			f.attempts[m.ID] = &attempt{}
		}
		a := f.attempts[m.ID]
		if a.pending || time.Now().Before(a.next) {
			continue
		}
		a.pending = true
		own := f.dir.Incarnations.Get()
		request := registration{Lineage: own.Lineage, Term: f.raft.Term(), LastIndex: f.raft.LastIndex(), Stale: own.Stale, Alone: f.raft.IsOnlyVoter()}
		f.group.Go(func() {
			ctx, cancel := context.WithTimeout(f.group.Ctx, registerWait)
			defer cancel()
			v, err := f.register.At(ctx, f.net.Locate(m), request)
			select {
			case f.answers <- registrationAnswer{peer.Reply[verdict]{Member: m, Out: v, Err: err}, request}:
			case <-f.group.Ctx.Done():
			}
		})
	}
}

func (f *Registrar) receive(answer registrationAnswer) {
	a, v := f.attempts[answer.ID], answer.Out
	a.pending, a.ended, a.next = false, true, time.Now().Add(tickEvery/2)
	switch {
	case answer.Err != nil || answer.to.Stale != f.dir.Incarnations.Get().Stale:
	case v.Rival != "" && v.Incumbent: // the rival is told to stop
	case v.Rival != "":
		f.stopAsCopy(v.Rival)
	case v.Stale && answer.to.Alone: // it has elected itself, and so cannot take back what it has applied since
		f.group.Stop(FinalError{fmt.Errorf("%s is an old copy of the data folder of node %s: node %s knows a later state. Start the node on its "+
			"latest folder, or empty this one and start it with --join; if no other voter is left, run `artifactd recover` on it",
			f.dir.Path, f.net.Name(), answer.Name())})
	case v.Stale:
		f.becomeStale(answer.Member)
	default:
		f.verdicts[answer.ID], a.next = v, time.Now().Add(registerEvery)
	}
}

func (f *Registrar) stopAsCopy(rival string) {
	f.group.Stop(FinalError{fmt.Errorf("node %[1]s is already running at %[2]s, and %[3]s is a copy of its data folder. To add a node, empty %[3]s "+
		"and start it with another --id. To move node %[1]s, stop it at %[2]s first. To make a cluster of its own from the copy, "+
		"run `artifactd recover --data %[3]s`", f.net.Name(), rival, f.dir.Path)})
}

func (f *Registrar) becomeStale(witness peer.Member) {
	f.raft.Exclude("node %s is recovering", f.net.Name())
	f.onStale()
	f.group.Logger.Warn("the data folder is older than what this node has acknowledged; it catches up before it votes", "witness", witness.Name())
	if err := f.dir.Incarnations.Update(func(i *datadir.Incarnations) { i.Stale = true }); err != nil {
		f.group.Stop(err) // or a restart would forget it, after witnesses have taken its word
	}
	clear(f.verdicts)
	for _, a := range f.attempts {
		a.next = time.Time{}
	}
}

// latestVoters returns the voters according to the latest log that is known, since a suspect folder's may be outdated.
func (f *Registrar) latestVoters() []peer.Member {
	voters := f.raft.Voters()
	if f.dir.Incarnations.Get().Suspect() {
		end, _ := f.raft.LogEnd() // if it fails, a witness's is taken
		for _, v := range f.verdicts {
			if end.Before(v.Log) {
				end, voters = v.Log, v.Voters
			}
		}
	}
	return voters
}

// tryToTakePart lets the node into Raft, if the verdicts so far allow it.
func (f *Registrar) tryToTakePart() {
	own := f.dir.Incarnations.Get()
	if own.Address != f.net.Self().Address && time.Since(f.searched) > registerEvery { // there may be no witness to look
		if f.hasRival(f.group.Ctx, peer.Member{ID: own.Member, Address: own.Address}, f.dir.Incarnation()) {
			f.stopAsCopy(own.Address)
			return
		}
		f.searched = time.Now()
	}
	awaited := slices.ContainsFunc(slices.Collect(maps.Values(f.attempts)), func(a *attempt) bool { return !a.ended })
	if awaited && time.Since(f.started) < verdictWait || f.group.Ctx.Err() != nil {
		return
	}
	if own.Suspect() && !f.raft.IsOnlyVoter() && !f.recover() {
		return
	}
	f.raft.Include()
}

// recover is steps 4 and 5 of the protocol. It reports whether there were enough witnesses.
func (f *Registrar) recover() bool {
	others := f.net.Others(f.latestVoters())
	var missing []string
	for _, m := range others {
		if _, has := f.verdicts[m.ID]; !has {
			missing = append(missing, m.Name())
		}
	}
	// A quorum with this member has (len(others)+1)/2 of the others. They must not all be missing.
	if len(missing) > 0 && len(missing) >= (len(others)+1)/2 {
		f.excludeUntil(missing)
		return false
	}
	var floor consensus.Position
	var term uint64
	for _, v := range f.verdicts {
		term = max(term, v.Term)
		if floor.Before(v.Log) {
			floor = v.Log
		}
	}
	f.raft.SetVoteFloor(floor)
	if len(f.verdicts) > 0 {
		f.raft.AbstainUpTo(term)
	}
	return f.group.Ctx.Err() == nil
}

func (f *Registrar) excludeUntil(missing []string) {
	own := f.dir.Incarnations.Get()
	if own.Stale {
		f.raft.Exclude("the data folder of node %s is older than what the node has acknowledged, so it does not vote until more voters "+
			"answer; waiting for %v", f.net.Name(), missing)
		return
	}
	f.raft.Exclude("the data folder of node %s is a copy and may be outdated, so it does not vote until more voters answer; waiting for %v. "+
		"If it was copied after the node last ran, and the original will never run again, delete %s and restart the node",
		f.net.Name(), missing, filepath.Join(f.dir.Path, own.Marker))
}

// settle records that the node takes part at its address, and that a suspect folder has caught up.
func (f *Registrar) settle() error {
	file, own := f.dir.Incarnations, f.dir.Incarnations.Get()
	if own.Address != f.net.Self().Address {
		return file.Update(func(i *datadir.Incarnations) { i.Address = f.net.Self().Address })
	}
	if !own.Suspect() {
		return nil
	}
	end, err := f.raft.LogEnd()
	if err != nil {
		return err
	}
	if caughtUp := f.raft.MayVoteFor(end) == nil; !caughtUp {
		return nil
	}
	f.group.Logger.Info("the data folder holds all that this node has acknowledged")
	return file.RenewMarker(func(i *datadir.Incarnations) { i.Stale = false })
}
