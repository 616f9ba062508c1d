package redis

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/artifactd/artifactd/internal/access/limit"
	"github.com/artifactd/artifactd/internal/service"
)

const (
	bufferSize = 16 << 10
	// keepBuffers is how long an idle connection keeps its buffers.
	keepBuffers = 100 * time.Millisecond
)

// A session is one client's connection.
type session struct {
	*Server
	ctx  context.Context
	conn net.Conn
	tcp  *limit.Client // the connection beneath any TLS
	in   reader
	out  writer

	id        int64
	name      string
	namespace string
	busy      bool // a command has begun to arrive
	closing   bool

	secret    string
	scopes    []string    // as the client named them, if it did
	authTimer *time.Timer // closes the connection of a client that shows no token

	// What the token allows the current command.
	reader  service.ObjectReader
	writer  service.ObjectWriter
	refusal error // why it may not read
}

// A request is a command as a client sent it.
type request struct {
	name string // empty unless it is in the table
	args []string
	// value is the argument that is stored. It is streamed, and is not in args.
	value service.Staged
}

// A replyError is an error reply, after which the session goes on. It starts with its code.
type replyError string

func (e replyError) Error() string { return string(e) }

func errorf(format string, args ...any) error {
	return replyError("ERR " + fmt.Sprintf(format, args...))
}

func (s *session) serve(conn net.Conn) {
	defer func() {
		if cause := recover(); cause != nil { // as net/http does, so that one request cannot end the node
			s.Logger.Error("panic serving a Redis client", "panic", cause, "stack", string(debug.Stack()))
		}
	}()
	s.authTimer = time.AfterFunc(s.Limiter.HandshakeTimeout(), func() { _ = conn.Close() })
	defer s.authTimer.Stop()
	if !s.Gate.Required() {
		s.authTimer.Stop()
	}
	s.conn, s.out.conn = conn, conn
	s.in.keep = s.tcp.Keep
	for first := make([]byte, 1); ; {
		_ = conn.SetReadDeadline(time.Time{}) // fails only where Read does
		if _, err := io.ReadFull(conn, first); err != nil || !s.answerUntilIdle(first) {
			return
		}
	}
}

// answerUntilIdle answers the commands that start with the given bytes, and reports whether the session goes on.
func (s *session) answerUntilIdle(start []byte) bool {
	s.in.Reader = bufio.NewReaderSize(io.MultiReader(bytes.NewReader(start), s), bufferSize)
	s.out.Writer = bufio.NewWriterSize(s.conn, bufferSize)
	defer func() {
		_ = s.out.Flush()
		s.in.Reader, s.out.Writer = nil, nil
	}()
	for !s.closing {
		s.busy = false
		if _, err := s.in.Peek(1); err != nil {
			return errors.Is(err, os.ErrDeadlineExceeded) && s.out.Flush() == nil
		}
		s.busy = true
		s.tcp.Begin()
		err := s.answer()
		s.tcp.End()
		if reply, ok := errors.AsType[replyError](err); ok {
			s.out.error(string(reply))
		} else if fault, ok := errors.AsType[protocolError](err); ok {
			s.out.error("ERR Protocol error: " + string(fault))
			return false
		} else if err != nil {
			return false
		}
	}
	return false
}

// answer reads one command to its end, and runs it unless it is refused.
func (s *session) answer() error {
	if err := s.in.begin(); err != nil || s.in.left == 0 {
		return err
	}
	var r request
	defer s.Limiter.Leave(s.tcp)
	began := time.Now()
	c, err := s.receive(&r)
	if err == nil {
		err = c.run(s, &r)
	}
	s.Metrics.TimeRedis(r.name, err, time.Since(began))
	r.value.Discard()
	if _, refused := errors.AsType[replyError](err); refused {
		if err := s.in.skip(); err != nil {
			return err
		}
	}
	return err
}

func (s *session) receive(r *request) (command, error) {
	name, err := s.in.text()
	if err != nil {
		return command{}, err
	}
	upper := strings.ToUpper(name)
	c, known := commands[upper]
	if !known {
		return c, errorf("unknown command %.40q: artifactd has only the string commands of a cache", name)
	}
	r.name = upper
	if s.in.left < c.minArgs || c.maxArgs != many && s.in.left > c.maxArgs {
		return c, errorf("wrong number of arguments for '%s' command", strings.ToLower(name))
	}
	if err := s.admit(c); err != nil {
		return c, err
	}
	if c.access == writes {
		err = notWritten(s.writer.CheckLeader())
	}
	for i := 1; s.in.left > 0 && err == nil; i++ {
		if i == c.value {
			err = s.in.stream(func(value io.Reader, size int64) (err error) {
				err = s.Limiter.CheckSize(limit.Blob, size)
				if err == nil {
					r.value, err = s.writer.Stage(value, size)
				}
				return notWritten(err)
			})
			continue
		}
		var arg string
		arg, err = s.in.text()
		r.args = append(r.args, arg)
	}
	return c, err
}

// notWritten reports a failure of the cluster, a full disk included, as -LOADING. That
// is the only error after which Inductor compiles locally instead of ending the job.
func notWritten(err error) error {
	if err == nil {
		return nil
	}
	return replyError("LOADING " + err.Error())
}

// Read fills the session's read buffer. It flushes the pending replies only now,
// before it waits, so that the replies to a pipeline go out together.
func (s *session) Read(p []byte) (int, error) {
	if err := s.out.Flush(); err != nil {
		return 0, err
	}
	if !s.busy {
		_ = s.conn.SetReadDeadline(time.Now().Add(keepBuffers)) // fails only where Read does
		return s.conn.Read(p)
	}
	_ = s.conn.SetReadDeadline(time.Now().Add(s.Limiter.Stall))
	return s.tcp.Receive(s.conn, p)
}
