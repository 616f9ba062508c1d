package reapi

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"path"
	"runtime/debug"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
	"google.golang.org/protobuf/proto"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/access/limit"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A call is one RPC in progress.
type call struct {
	*Server
	ctx    context.Context // carries the caller once it is admitted
	stream grpc.ServerStream
	peer   net.Addr
	limits limit.Call
	unsent <-chan struct{} // closed once the last large message has left; nil if there was none
}

type cancelKey struct{}

// makeCancelable lets the node end a call that waits for its client. gRPC waits on
// the context that this returns, and tells the client Canceled once it ends.
func makeCancelable(ctx context.Context, _ *tap.Info) (context.Context, error) {
	ctx, cancel := context.WithCancel(ctx)
	return context.WithValue(ctx, cancelKey{}, cancel), nil
}

func (s *Server) handle(_ any, stream grpc.ServerStream) error {
	began, ctx := time.Now(), stream.Context()
	name, _ := grpc.Method(ctx)
	m, known := methods[name]
	if !known {
		s.Metrics.TimeGRPC("", codes.Unimplemented.String(), time.Since(began))
		return status.Errorf(codes.Unimplemented, "artifactd has only the methods of a cache, and not %.120q", name)
	}
	from, _ := peer.FromContext(ctx)
	conn, cancel := from.AuthInfo.(connection), ctx.Value(cancelKey{}).(context.CancelFunc)
	conn.established()
	c := &call{Server: s, ctx: ctx, stream: stream, peer: from.Addr, limits: conn.Call(cancel)}
	defer c.limits.End()
	err := c.run(m)
	c.flush()
	result := statusOf(err)
	if result.Code() == codes.Internal {
		s.Logger.Warn("a gRPC call has failed", "method", name, "error", err)
	}
	s.Metrics.TimeGRPC(path.Base(name), result.Code().String(), time.Since(began))
	return result.Err()
}

func (c *call) run(m method) (err error) {
	defer func() {
		if cause := recover(); cause != nil { // as net/http does, so that one request cannot end the node
			c.Logger.Error("panic serving a gRPC client", "panic", cause, "stack", string(debug.Stack()))
			err = errors.New("the node has a fault, which is in its log")
		}
	}()
	if !m.open {
		if err := c.admit(m.upload); err != nil {
			return err
		}
	}
	return m.serve(c)
}

// scopeHeader names the scopes of a call, as OWN[,SHARED...].
const scopeHeader = "artifactd-scope"

// admit checks the call's token, and counts the call as in flight.
func (c *call) admit(upload bool) error {
	var secret string
	if values := metadata.ValueFromIncomingContext(c.ctx, "authorization"); len(values) > 0 {
		secret = access.SecretIn(values[0])
	}
	c.ctx = access.AskScopes(c.ctx, metadata.ValueFromIncomingContext(c.ctx, scopeHeader)...)
	address, _, _ := net.SplitHostPort(c.peer.String())
	ctx, err := c.Gate.Authenticate(c.ctx, secret, address)
	if err != nil {
		return err
	}
	c.ctx = ctx
	return c.limits.Enter(upload)
}

// unary serves a method that has one request and one response.
func unary[R any, Request interface {
	*R
	proto.Message
}, Response proto.Message](answer func(*call, Request) (Response, error)) func(*call) error {
	return func(c *call) error {
		request := Request(new(R))
		if err := c.receive(request); err != nil {
			return err
		}
		response, err := answer(c, request)
		if err != nil {
			return err
		}
		return c.send(response)
	}
}

// receive reads the next message, which the client must send.
func (c *call) receive(m proto.Message) error {
	in := incoming{message: m}
	err := c.limits.Receive(func() (int, error) {
		err := c.stream.RecvMsg(&in)
		return in.size, err
	})
	if errors.Is(err, io.EOF) {
		return invalid("the call ended before its last message; that of a write has finish_write")
	}
	return cmp.Or(err, in.err)
}

func (c *call) send(m proto.Message) error {
	out, sent, err := encode(m)
	if err != nil {
		return err
	}
	size := out.Len()
	if sent != nil {
		c.unsent = sent
	}
	if size > bufferSize {
		c.limits.Hold(size)
	}
	return c.limits.Send(func() (int, error) { return size, c.stream.SendMsg(out) })
}

// flush waits until the call's large messages have left. gRPC only queues them, and
// a client that read none could otherwise fill the node's memory with calls that have ended.
func (c *call) flush() {
	if c.unsent == nil {
		return
	}
	_ = c.limits.Send(func() (int, error) {
		select {
		case <-c.unsent:
		case <-c.ctx.Done():
		}
		return 0, nil
	})
}

func invalid(format string, args ...any) error {
	return artifact.Refuse(artifact.Invalid, format, args...)
}

// Bazel tries again after Unavailable, Canceled, ResourceExhausted and Internal, and after none of the others.
var statusCodes = map[artifact.Reason]codes.Code{
	artifact.NotFound:     codes.NotFound,
	artifact.Invalid:      codes.InvalidArgument,
	artifact.TooLarge:     codes.InvalidArgument,
	artifact.Conflict:     codes.FailedPrecondition,
	artifact.NoSpace:      codes.ResourceExhausted,
	artifact.Unauthorized: codes.Unauthenticated,
	artifact.Forbidden:    codes.PermissionDenied,
	artifact.Unavailable:  codes.Unavailable,
}

func statusOf(err error) *status.Status {
	if err == nil {
		return status.New(codes.OK, "")
	}
	if known, ok := status.FromError(err); ok {
		return known
	}
	if errors.Is(err, storeapi.ErrLost) { // found in the middle of a read
		return status.New(codes.NotFound, err.Error())
	}
	refusal := wire.Refusal(err)
	return status.New(cmp.Or(statusCodes[refusal.Reason], codes.Internal), refusal.Message)
}
