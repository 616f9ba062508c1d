package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
)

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
//     before the latest of theirs, not even its own. Once its own has caught up it is suspect no more.

const (
	registerPath  = "register"
	registerEvery = time.Second
	registerWait  = 3 * helloWait // a witness may have to wait for a rival that has hung
	// verdictWait is how long a node that has started stays out of Raft for a peer that does not answer.
	verdictWait = time.Second
)

// participation is what registering has settled about this node's part in Raft.
type participation struct {
	barred atomic.Pointer[error]    // why it takes no part, or nil
	floor  atomic.Pointer[position] // it votes for no log that ends before this, if set
	// strangers are the callers that know this member by another incarnation. An old folder may not list them.
	strangers sync.Map // raft.ServerID → member
}

func (p *participation) bar(format string, args ...any) {
	p.barred.Store(new(artifact.Refuse(artifact.Unavailable, format, args...)))
}

// check returns nil if the node takes part in Raft.
func (p *participation) check() error {
	if reason := p.barred.Load(); reason != nil {
		return *reason
	}
	return nil
}

// mayVoteFor refuses a candidate that may lack entries which this member acknowledged and then lost.
func (p *participation) mayVoteFor(log position) error {
	if floor := p.floor.Load(); floor != nil && log.before(*floor) {
		return errors.New("the candidate's log ends before that of another voter")
	}
	return nil
}

// A registrar registers this node with its peers. One goroutine owns it.
type registrar struct {
	*Cluster
	started  time.Time
	searched time.Time // when it last looked for a rival at its earlier address
	answers  chan registrationAnswer
	attempts map[raft.ServerID]*attempt
	verdicts map[raft.ServerID]verdict // of the witnesses that have registered it since it became suspect
}

type attempt struct {
	pending, ended bool // one is under way; one has ended, in any way
	next           time.Time
}

type registrationAnswer struct {
	reply[verdict]
	to registration
}

// keepRegistered runs until the node stops.
func (c *Cluster) keepRegistered() {
	r := &registrar{
		Cluster: c, started: time.Now(), answers: make(chan registrationAnswer),
		attempts: map[raft.ServerID]*attempt{}, verdicts: map[raft.ServerID]verdict{},
	}
	ticker := time.NewTicker(tendEvery)
	defer ticker.Stop()
	for c.ctx.Err() == nil {
		r.send()
		if c.peers.part.check() != nil {
			r.tryToTakePart()
		} else if err := r.settle(); err != nil {
			c.logger.Debug("this start could not be recorded", "error", err)
		}
		select {
		case answer := <-r.answers:
			r.receive(answer)
		case <-ticker.C:
		case <-c.ctx.Done():
		}
	}
}

// alone reports whether this node is the only voter that it knows of.
func (c *Cluster) alone() bool {
	voters := c.voters()
	return len(voters) == 1 && voters[0].ID == c.self().ID
}

// send starts the registrations that are due.
func (r *registrar) send() {
	witnesses := slices.Concat(r.members(), r.latestVoters())
	for id, m := range r.peers.part.strangers.Range {
		witnesses = append(witnesses, m.(member))
		r.peers.part.strangers.Delete(id)
	}
	for _, m := range r.others(witnesses) {
		if r.attempts[m.ID] == nil {
			r.attempts[m.ID] = &attempt{}
		}
		a := r.attempts[m.ID]
		if a.pending || time.Now().Before(a.next) {
			continue
		}
		a.pending = true
		own, run := r.incarnations(), r.raft()
		request := registration{Lineage: own.Lineage, Term: run.CurrentTerm(), LastIndex: run.LastIndex(), Stale: own.Stale, Alone: r.alone()}
		r.workers.Go(func() {
			ctx, cancel := context.WithTimeout(r.ctx, registerWait)
			defer cancel()
			v, err := r.peers.register.at(ctx, r.locate(m), request)
			select {
			case r.answers <- registrationAnswer{reply[verdict]{m, v, err}, request}:
			case <-r.ctx.Done():
			}
		})
	}
}

func (r *registrar) receive(answer registrationAnswer) {
	a, v := r.attempts[answer.ID], answer.out
	a.pending, a.ended, a.next = false, true, time.Now().Add(tendEvery/2)
	switch {
	case answer.err != nil || answer.to.Stale != r.incarnations().Stale:
	case v.Rival != "" && v.Incumbent: // the rival is told to stop
	case v.Rival != "":
		r.stopBeside(v.Rival)
	case v.Stale && answer.to.Alone: // it has elected itself, and so cannot take back what it has applied since
		r.stop(FinalError{fmt.Errorf("%s is an old copy of the data folder of node %s: node %s knows a later state. Start the node on its "+
			"latest folder, or empty this one and start it with --join; if no other voter is left, run `artifactd recover` on it",
			r.config.Dir, r.ID(), answer.name())})
	case v.Stale:
		r.becomeStale(answer.member)
	default:
		r.verdicts[answer.ID], a.next = v, time.Now().Add(registerEvery)
	}
}

func (r *registrar) stopBeside(rival string) {
	r.stop(FinalError{fmt.Errorf("node %[1]s is already running at %[2]s, and %[3]s is a copy of its data folder. To add a node, empty %[3]s "+
		"and start it with another --id. To move node %[1]s, stop it at %[2]s first. To make a cluster of its own from the copy, "+
		"run `artifactd recover --data %[3]s`", r.ID(), rival, r.config.Dir)})
}

func (r *registrar) becomeStale(witness member) {
	r.peers.part.bar("node %s is recovering", r.ID())
	r.caughtUp.Store(false)
	r.logger.Warn("the data folder is older than what this node has acknowledged; it catches up before it votes", "witness", witness.name())
	if err := r.identity.incarnations.update(func(i *incarnations) { i.Stale = true }); err != nil {
		r.stop(err) // or a restart would forget it, after witnesses have taken its word
	}
	clear(r.verdicts)
	for _, a := range r.attempts {
		a.next = time.Time{}
	}
}

// latestVoters returns the voters according to the latest log that is known, since a suspect folder's may be outdated.
func (r *registrar) latestVoters() []member {
	voters := r.voters()
	if r.incarnations().suspect() {
		end, _ := r.logEnd() // if it fails, a witness's is taken
		for _, v := range r.verdicts {
			if end.before(v.Log) {
				end, voters = v.Log, v.Voters
			}
		}
	}
	return voters
}

// tryToTakePart lets the node into Raft, if the verdicts so far allow it.
func (r *registrar) tryToTakePart() {
	own := r.incarnations()
	if own.Address != r.config.Address && time.Since(r.searched) > registerEvery { // there may be no witness to look
		if r.hasRival(r.ctx, member{ID: own.Member, Address: own.Address}, r.token()) {
			r.stopBeside(own.Address)
			return
		}
		r.searched = time.Now()
	}
	awaited := slices.ContainsFunc(slices.Collect(maps.Values(r.attempts)), func(a *attempt) bool { return !a.ended })
	if awaited && time.Since(r.started) < verdictWait || r.ctx.Err() != nil {
		return
	}
	if own.suspect() && !r.alone() && !r.recover() {
		return
	}
	r.peers.part.barred.Store(nil)
}

// recover is steps 4 and 5 of the protocol. It reports whether there were enough witnesses.
func (r *registrar) recover() bool {
	others := r.others(r.latestVoters())
	var missing []string
	for _, m := range others {
		if _, has := r.verdicts[m.ID]; !has {
			missing = append(missing, m.name())
		}
	}
	// A quorum with this member has (len(others)+1)/2 of the others. They must not all be missing.
	if len(missing) > 0 && len(missing) >= (len(others)+1)/2 {
		r.barUntil(missing)
		return false
	}
	var floor position
	var term uint64
	for _, v := range r.verdicts {
		if term = max(term, v.Term); floor.before(v.Log) {
			floor = v.Log
		}
	}
	r.peers.part.floor.Store(&floor)
	if len(r.verdicts) > 0 {
		r.restartRaft(func() error { return r.abstainUpTo(term) })
	}
	return r.ctx.Err() == nil
}

func (r *registrar) barUntil(missing []string) {
	own := r.incarnations()
	if own.Stale {
		r.peers.part.bar("the data folder of node %s is older than what the node has acknowledged, so it does not vote until more voters "+
			"answer; waiting for %v", r.ID(), missing)
		return
	}
	r.peers.part.bar("the data folder of node %s is a copy and may be outdated, so it does not vote until more voters answer; waiting for %v. "+
		"If it was copied after the node last ran, and the original will never run again, delete %s and restart the node",
		r.ID(), missing, filepath.Join(r.config.Dir, own.Marker))
}

// abstainUpTo makes Raft, which must be stopped, grant no vote and follow no leader that the member may have ruled out by term.
func (c *Cluster) abstainUpTo(term uint64) error {
	// The keys are those of hashicorp/raft's stable store.
	current, err := c.votes.GetUint64([]byte("CurrentTerm"))
	if err != nil || current > term {
		return err
	}
	return errors.Join(
		c.votes.SetUint64([]byte("CurrentTerm"), term),
		c.votes.SetUint64([]byte("LastVoteTerm"), term),
		c.votes.Set([]byte("LastVoteCand"), []byte("nobody")))
}

// settle records that the node takes part at its address, and that a suspect folder has caught up.
func (r *registrar) settle() error {
	file, own := r.identity.incarnations, r.incarnations()
	if own.Address != r.config.Address {
		return file.update(func(i *incarnations) { i.Address = r.config.Address })
	}
	if !own.suspect() {
		return nil
	}
	end, err := r.logEnd()
	if err != nil {
		return err
	}
	if caughtUp := r.peers.part.mayVoteFor(end) == nil; !caughtUp {
		return nil
	}
	r.logger.Info("the data folder holds all that this node has acknowledged")
	return file.renewMarker(func(i *incarnations) { i.Stale = false })
}
