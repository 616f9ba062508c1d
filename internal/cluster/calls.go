package cluster

import (
	"bytes"
	"context"
	"encoding"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// maxMessage bounds a call and its answer. The largest is a step of a restore with the largest row.
const maxMessage = 64 << 20

type nothing struct{}

// calls is the table of what one node can ask of another.
type calls struct {
	propose   call[proposal, []applied]
	readIndex call[uint64, uint64]
	report    call[uint64, artifact.Node]
	join      call[applicant, standing]
	enrol     call[applicant, standing]
	promote   call[string, nothing]
	remove    call[removal, nothing]
	transfer  call[string, nothing]
	fill      call[nothing, nothing]
	reads     call[nothing, map[storeapi.Item]artifact.Revision]
	verify    call[uint64, artifact.Verification]
	reclaim   call[bool, nothing]
	catchUp   call[nothing, nothing]
	vitals    call[nothing, Vitals]
}

func (c *Cluster) register() {
	c.calls = calls{
		propose:   newCall(c, "propose", c.propose),
		readIndex: newCall(c, "read-index", c.readIndex),
		report:    newCall(c, "report", c.report),
		join:      newCall(c, "join", c.join),
		enrol:     newCall(c, "enrol", c.enrol),
		promote:   newCall(c, "promote", c.promote),
		remove:    newCall(c, "remove", c.remove),
		transfer:  newCall(c, "transfer", c.transfer),
		fill:      newCall(c, "fill", c.fill),
		reads:     newCall(c, "reads", c.takeReads),
		verify:    newCall(c, "verify", c.verify),
		reclaim:   newCall(c, "reclaim", c.reclaim),
		catchUp:   newCall(c, "catch-up", c.catchUp),
		vitals:    newCall(c, "vitals", c.vitals),
	}
	c.handle(http.MethodGet, "raft", c.serveRaft)
	c.handle(http.MethodGet, "blobs/{digest}", c.serveCopy)
	c.handle(http.MethodPut, "uploads/{upload}/{digest}", c.ServeUpload)
	c.mux.Handle("GET "+PeerPrefix+"hello", wire.JSON(c.serveHello))
}

// A call is a function that can run on this node or on a peer.
type call[In, Out any] struct {
	cluster *Cluster
	path    string
	local   func(context.Context, In) (Out, error)
}

func newCall[In, Out any](c *Cluster, path string, local func(context.Context, In) (Out, error)) call[In, Out] {
	c.handle(http.MethodPost, path, wire.JSON(func(r *http.Request) (out Out, err error) {
		var in In
		body, err := wire.Body(r, maxMessage)
		if err != nil {
			return out, err
		}
		if binary, ok := any(&in).(encoding.BinaryUnmarshaler); ok {
			err = binary.UnmarshalBinary(body)
		} else {
			err = json.Unmarshal(body, &in)
		}
		if err != nil {
			return out, artifact.Refuse(artifact.Invalid, "the %s request is malformed: %v", path, err)
		}
		return local(r.Context(), in)
	}))
	return call[In, Out]{c, path, local}
}

// at runs the call on one member.
func (f call[In, Out]) at(ctx context.Context, m member, in In) (out Out, err error) {
	if m.ID == f.cluster.self().ID {
		return f.local(ctx, in)
	}
	var body []byte
	if binary, ok := any(&in).(encoding.BinaryMarshaler); ok {
		body, err = binary.MarshalBinary()
	} else {
		body, err = json.Marshal(in)
	}
	if err != nil {
		return out, err
	}
	request, err := f.cluster.newRequest(ctx, m, http.MethodPost, f.path, bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	return answer[Out](f.cluster, request)
}

func answer[Out any](c *Cluster, request *http.Request) (out Out, err error) {
	response, err := c.send(request)
	if err != nil {
		return out, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxMessage))
	if err == nil {
		err = json.Unmarshal(body, &out)
	}
	if err != nil {
		return out, unreachable(request.Host, err)
	}
	return out, nil
}

// atLeader runs the call on the leader, and again if the leader changes or is
// unavailable, for up to quorumWait. It must be safe to repeat.
func (f call[In, Out]) atLeader(ctx context.Context, in In) (out Out, err error) {
	for deadline := time.Now().Add(quorumWait); ; {
		reign, _ := f.cluster.leadership.current()
		if out, err = f.duringReign(ctx, reign, in); !errors.Is(err, artifact.Unavailable) {
			return out, err
		}
		if time.Now().After(deadline) || f.cluster.ctx.Err() != nil {
			return out, err
		}
		if pause(reign, retryEvery); ctx.Err() != nil {
			return out, err
		}
	}
}

// duringReign makes one try. A leader that has hung does not hold it past the next election.
func (f call[In, Out]) duringReign(ctx, reign context.Context, in In) (out Out, err error) {
	leader, known := f.cluster.leader()
	if !known {
		return out, f.cluster.noLeader()
	}
	if leader.ID == f.cluster.self().ID {
		return f.local(ctx, in)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(reign, cancel)()
	return f.at(ctx, leader, in)
}

func (c *Cluster) noLeader() error {
	if len(c.members()) == 0 {
		return artifact.Refuse(artifact.Unavailable, "node %s has not joined a cluster yet", c.ID())
	}
	voters := c.voters()
	return artifact.Refuse(artifact.Unavailable, "node %s knows of no leader: a quorum needs %d of the %d voters",
		c.ID(), majority(voters), len(voters))
}

// A reply is one member's result.
type reply[Out any] struct {
	member
	out Out
	err error
}

// atEach runs the call on all the members at once, and gives up on any that stop answering.
func (f call[In, Out]) atEach(ctx context.Context, members []member, in In) []reply[Out] {
	replies := make([]reply[Out], len(members))
	var group sync.WaitGroup
	for i, m := range members {
		group.Go(func() {
			ctx, cancel := f.cluster.whileAlive(ctx, m)
			defer cancel()
			replies[i].member = m
			replies[i].out, replies[i].err = f.at(ctx, m, in)
		})
	}
	group.Wait()
	return replies
}

// whileAlive returns a context that ends when m stops answering. It bounds work of unknown length.
func (c *Cluster) whileAlive(ctx context.Context, m member) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for m.ID != c.self().ID && pause(ctx, time.Second) {
			if _, err := c.hello(ctx, m.Address); err != nil {
				cancel(errors.New("it has stopped answering"))
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
