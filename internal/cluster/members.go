package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// An applicant is a node that asks to be a member, or to stay one.
type applicant struct {
	member
	Joined  bool             `json:"joined"`
	Version storeapi.Version `json:"version"` // the latest that it speaks
}

type standing struct {
	Removed bool `json:"removed"`
}

// join passes an applicant on to the leader.
func (c *Cluster) join(ctx context.Context, a applicant) (standing, error) {
	reign, _ := c.leadership.current()
	return c.calls.enrol.duringReign(ctx, reign, a)
}

// enrol adds an applicant as a non-voter, or records its new address. It runs on the leader.
func (c *Cluster) enrol(ctx context.Context, a applicant) (standing, error) {
	if _, _, err := c.readable.confirming.join(ctx, nothing{}); err != nil {
		return standing{}, err
	}
	speaksEnough := func() error { return c.admitVersion(a.member, a.Version) }
	if err := speaksEnough(); err != nil {
		return standing{}, err
	}
	run := c.raft()
	if slices.ContainsFunc(run.GetConfiguration().Configuration().Servers, func(s raft.Server) bool { return s.Address == a.target() }) {
		return standing{}, nil
	}
	if _, isMember := find(c.members(), a.ID); a.Joined && !isMember {
		return standing{Removed: true}, nil
	}
	if g, err := c.hello(ctx, a.Address); err != nil || g.ID != a.ID {
		return standing{}, artifact.Refuse(artifact.Unavailable, "the leader cannot reach node %s at %s; check its --advertise", a.name(), a.Address)
	}
	if old, err := c.named(a.name()); err == nil && old.ID != a.ID {
		if g, err := c.hello(ctx, old.Address); err == nil && g.ID == old.ID {
			return standing{}, artifact.Refuse(artifact.Conflict, "the node at %s has the ID %s already; choose another --id", old.Address, a.name())
		}
		c.logger.Warn("a node has returned with an empty disk, and starts again as a non-voter", "node", a.name())
		if err := c.reconfigure(ctx, nil, func() raft.Future { return run.RemoveServer(old.ID, 0, 0) }); err != nil {
			return standing{}, err
		}
	}
	c.hear(a.member)
	c.logger.Info("enrolling a node", "node", a.name(), "address", a.Address)
	err := c.reconfigure(ctx, speaksEnough, func() raft.Future { return run.AddNonvoter(a.ID, a.target(), 0, 0) }) // a voter stays one
	if err == nil {
		c.Audit(ctx, "node-join", a.name()+" "+a.Address)
	}
	return standing{}, err
}

// reconfigure changes the membership, if check passes. It checks twice: first at
// leisure, and then while no upgrade, and no write that brings files, can commit.
func (c *Cluster) reconfigure(ctx context.Context, check func() error, change func() raft.Future) error {
	if check == nil {
		check = func() error { return nil }
	}
	if err := check(); err != nil {
		return err
	}
	c.changing.Lock()
	defer c.changing.Unlock()
	if err := check(); err != nil {
		return err
	}
	// Not ctx: the lock must be held until Raft has the change or has dropped it.
	return c.raft().await(context.WithoutCancel(ctx), func() error { return change().Error() })
}

func (c *Cluster) named(name string) (member, error) {
	var names []string
	for _, m := range c.members() {
		if m.name() == name {
			return m, nil
		}
		names = append(names, m.name())
	}
	return member{}, artifact.Refuse(artifact.NotFound, "there is no node %q; the members are %s", name, strings.Join(names, ", "))
}

// confirmedMember is named, on a node that has just made sure that it leads.
func (c *Cluster) confirmedMember(ctx context.Context, name string) (member, error) {
	if _, _, err := c.readable.confirming.join(ctx, nothing{}); err != nil {
		return member{}, err
	}
	return c.named(name)
}

// Promote makes a node a voter, once it holds every blob.
func (c *Cluster) Promote(ctx context.Context, id string) error {
	_, err := c.calls.promote.atLeader(ctx, id)
	return err
}

func (c *Cluster) promote(ctx context.Context, name string) (nothing, error) {
	m, err := c.confirmedMember(ctx, name)
	if err != nil || m.Voter {
		return nothing{}, err
	}
	err = c.reconfigure(ctx, func() error {
		if _, isMember := find(c.members(), m.ID); !isMember {
			return artifact.Refuse(artifact.Conflict, "node %s has been removed", name)
		}
		if err := c.calls.fill.atEach(ctx, []member{m}, nothing{})[0].err; err != nil {
			return artifact.Refuse(artifact.Conflict, "node %s cannot vote yet: %v", name, err)
		}
		return nil
	}, func() raft.Future { return c.raft().AddVoter(m.ID, m.target(), 0, 0) })
	if err == nil {
		c.logger.Info("promoted a node to voter", "node", name)
		c.Audit(ctx, "node-promote", name)
		c.raft().transport.hurry(m.ID, c.store.Index())
	}
	return nothing{}, err
}

type removal struct {
	Name  string `json:"name"`
	Force bool   `json:"force"`
}

// Remove takes a node out of the cluster, once a quorum of the rest holds every
// blob. With force it does not wait for blobs that only the node may have.
func (c *Cluster) Remove(ctx context.Context, id string, force bool) error {
	_, err := c.calls.remove.atLeader(ctx, removal{id, force})
	return err
}

func (c *Cluster) remove(ctx context.Context, r removal) (nothing, error) {
	m, err := c.confirmedMember(ctx, r.Name)
	if err != nil {
		return nothing{}, err
	}
	check := func() error { return c.canLose(ctx, m, r.Force) }
	if m.ID == c.self().ID {
		if err := check(); err != nil {
			return nothing{}, err
		}
		c.HandOver(ctx)
		return nothing{}, artifact.Refuse(artifact.Unavailable, "node %s is handing over its leadership", r.Name)
	}
	if err = c.reconfigure(ctx, check, func() raft.Future { return c.raft().RemoveServer(m.ID, 0, 0) }); err == nil {
		c.logger.Info("removed a node", "node", r.Name)
		c.Audit(ctx, "node-remove", r.Name)
	}
	return nothing{}, err
}

// canLose refuses unless the cluster would have a quorum, and all its blobs, without m.
func (c *Cluster) canLose(ctx context.Context, m member, force bool) error {
	rest := without(c.voters(), m.ID)
	if len(rest) == 0 {
		return artifact.Refuse(artifact.Conflict, "node %s is the last voter", m.name())
	}
	if err := quorumOf(c.calls.report.atEach(ctx, rest, 0)); err != nil {
		return artifact.Refuse(artifact.Conflict, "without node %s there would be no quorum: %v", m.name(), err)
	}
	if force {
		return nil
	}
	if err := quorumOf(c.calls.fill.atEach(ctx, rest, nothing{})); err != nil {
		return artifact.Refuse(artifact.Conflict, "node %s may hold the last copy of a blob (--force removes it all the same): %v", m.name(), err)
	}
	return nil
}

// quorumOf returns one of the errors, unless most replies are successes.
func quorumOf[Out any](replies []reply[Out]) error {
	failed := slices.DeleteFunc(slices.Clone(replies), func(r reply[Out]) bool { return r.err == nil })
	if len(replies)-len(failed) > len(replies)/2 {
		return nil
	}
	return failed[0].err
}

// Transfer makes a voter the leader. An empty id means any other voter.
func (c *Cluster) Transfer(ctx context.Context, id string) error {
	_, err := c.calls.transfer.atLeader(ctx, id)
	return err
}

func (c *Cluster) transfer(ctx context.Context, name string) (nothing, error) {
	candidates := c.others(c.voters())
	if name != "" {
		m, err := c.confirmedMember(ctx, name)
		if err != nil || m.ID == c.self().ID {
			return nothing{}, err
		}
		if !m.Voter {
			return nothing{}, artifact.Refuse(artifact.Conflict, "node %s does not vote; promote it first", name)
		}
		candidates = []member{m}
	}
	heir, err := c.firstCaughtUp(ctx, candidates)
	if err != nil {
		return nothing{}, err
	}
	if err := c.raft().transferTo(ctx, heir); err != nil {
		return nothing{}, err
	}
	if name != "" { // the next leader says whether it is the one meant
		return nothing{}, artifact.Refuse(artifact.Unavailable, "node %s has not taken over", name)
	}
	return nothing{}, nil
}

func (c *Cluster) firstCaughtUp(ctx context.Context, candidates []member) (member, error) {
	ctx, cancel := context.WithTimeout(ctx, helloWait)
	defer cancel()
	replies := make(chan reply[artifact.Node], len(candidates))
	for _, m := range candidates {
		go func() {
			node, err := c.calls.report.at(ctx, m, c.store.Index())
			replies <- reply[artifact.Node]{m, node, err}
		}()
	}
	err := errors.New("there is no other voter")
	for range candidates {
		r := <-replies
		if err = r.err; err == nil {
			return r.member, nil
		}
	}
	return member{}, artifact.Refuse(artifact.Conflict, "no node can take over: %v", err)
}

// HandOver passes the leadership on, if this node has it and another can take it.
func (c *Cluster) HandOver(ctx context.Context) {
	if !c.isLeader() || len(c.voters()) < 2 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, quorumWait)
	defer cancel()
	var err error
	for c.isLeader() && ctx.Err() == nil && !errors.Is(err, artifact.Conflict) {
		_, err = c.transfer(ctx, "")
	}
	if c.isLeader() {
		c.logger.Warn("could not hand over the leadership", "error", err)
		return
	}
	// The heir may need this node's vote.
	for _, known := c.leader(); !known && pause(ctx, 5*time.Millisecond); {
		_, known = c.leader()
	}
}
