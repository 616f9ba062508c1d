package peer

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
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/format/wire"
)

// maxMessage bounds a call and its answer. The largest is a step of a restore with the largest row.
const maxMessage = 64 << 20

// None is the input or output of a call that has none.
type None struct{}

// A Call is a function that can run on this node or on a peer.
type Call[In, Out any] struct {
	net   *Network
	path  string
	local func(context.Context, In) (Out, error)
}

// NewCall serves local at a path. Paths and the JSON of In and Out must stay the same between releases.
func NewCall[In, Out any](n *Network, path string, local func(context.Context, In) (Out, error)) Call[In, Out] {
	n.Handle(http.MethodPost, path, wire.JSON(func(r *http.Request) (out Out, err error) {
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
	return Call[In, Out]{n, path, local}
}

// At runs the call on one member.
func (f Call[In, Out]) At(ctx context.Context, m Member, in In) (out Out, err error) {
	if m.ID == f.net.Self().ID {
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
	request, err := f.net.NewRequest(ctx, m, http.MethodPost, f.path, bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	return Exchange[Out](f.net, request)
}

// Exchange sends a request, and decodes its JSON answer.
func Exchange[Out any](n *Network, request *http.Request) (out Out, err error) {
	response, err := n.Send(request)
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

// A Reply is one member's result.
type Reply[Out any] struct {
	Member
	Out Out
	Err error
}

// AtEach runs the call on all the members at once, and gives up on any that stop answering.
func (f Call[In, Out]) AtEach(ctx context.Context, members []Member, in In) []Reply[Out] {
	replies := make([]Reply[Out], len(members))
	var group sync.WaitGroup
	for i, m := range members {
		group.Go(func() {
			ctx, cancel := f.net.WhileAlive(ctx, m)
			defer cancel()
			replies[i].Member = m
			replies[i].Out, replies[i].Err = f.At(ctx, m, in)
		})
	}
	group.Wait()
	return replies
}

// Leadership says who leads.
type Leadership interface {
	Leader() (Member, bool)
	// LeaderContext returns a context that ends when the leader changes.
	LeaderContext() context.Context
	// NoLeader explains why there is none.
	NoLeader() error
}

// AtLeader runs the call on the leader, and again if the leader changes or is
// unavailable, for up to QuorumWait. It must be safe to repeat.
func (f Call[In, Out]) AtLeader(ctx context.Context, l Leadership, in In) (out Out, err error) {
	for deadline := time.Now().Add(QuorumWait); ; {
		leaderCtx := l.LeaderContext()
		out, err = f.TryLeader(ctx, leaderCtx, l, in)
		if !errors.Is(err, artifact.Unavailable) {
			return out, err
		}
		if time.Now().After(deadline) || f.net.ctx.Err() != nil {
			return out, err
		}
		tasks.Sleep(leaderCtx, RetryEvery)
		if ctx.Err() != nil {
			return out, err
		}
	}
}

// TryLeader makes one try, which ends with leaderCtx. A leader that has hung does not hold it past the next election.
func (f Call[In, Out]) TryLeader(ctx, leaderCtx context.Context, l Leadership, in In) (out Out, err error) {
	leader, known := l.Leader()
	if !known {
		return out, l.NoLeader()
	}
	if leader.ID == f.net.Self().ID {
		return f.local(ctx, in)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(leaderCtx, cancel)()
	return f.At(ctx, leader, in)
}
