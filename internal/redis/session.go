package redis

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime/debug"
	"strings"
	"time"

	"github.com/artifactd/artifactd/internal/cluster"
	"github.com/artifactd/artifactd/internal/limit"
)

const bufferSize = 16 << 10

// A session is one client's connection.
type session struct {
	*Server
	ctx context.Context
	in  reader
	out writer

	id        int64
	name      string
	namespace string
	busy      bool // a command has begun to arrive
	closing   bool

	secret   string
	greeting *time.Timer // closes the connection of a stranger
	shutOut  error       // why the present command may not read
}

// A request is a command as a client sent it.
type request struct {
	name string // empty unless it is in the table
	args []string
	// value stands for the argument that is stored, which never is in args.
	value cluster.Staged
	leave func() // ends its count as in flight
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
	s.greeting = time.AfterFunc(s.Limiter.Greeting(), func() { _ = conn.Close() })
	defer s.greeting.Stop()
	if !s.Gate.Required() {
		s.greeting.Stop()
	}
	s.out.link = &link{Conn: conn, session: s}
	s.in.Reader, s.out.Writer = bufio.NewReaderSize(s.out.link, bufferSize), bufio.NewWriterSize(s.out.link, bufferSize)
	defer s.out.Flush()
	for !s.closing {
		s.busy = false
		if _, err := s.in.Peek(1); err != nil {
			return
		}
		s.busy = true
		err := s.answer()
		if reply, ok := errors.AsType[replyError](err); ok {
			s.out.error(string(reply))
		} else if fault, ok := errors.AsType[protocolError](err); ok {
			s.out.error("ERR Protocol error: " + string(fault))
			return
		} else if err != nil {
			return
		}
	}
}

// answer reads one command to its end, and runs it unless it is refused.
func (s *session) answer() error {
	if err := s.in.begin(); err != nil || s.in.left == 0 {
		return err
	}
	r := request{leave: func() {}}
	defer func() { r.leave() }()
	began := time.Now()
	c, err := s.receive(&r)
	if err == nil {
		err = c.run(s, &r)
	}
	s.Metrics.TimeRedis(r.name, err, time.Since(began))
	s.Cluster.Abandon(r.value) // unless it was written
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
	if s.in.left < c.least || c.most != many && s.in.left > c.most {
		return c, errorf("wrong number of arguments for '%s' command", strings.ToLower(name))
	}
	if r.leave, err = s.admit(c); err != nil {
		return c, err
	}
	if c.access == writes {
		if err := s.Cluster.InTouch(); err != nil {
			return c, notWritten(err)
		}
	}
	for i := 1; s.in.left > 0 && err == nil; i++ {
		if i == c.value {
			err = s.in.stream(func(value io.Reader, size int64) (err error) {
				if err = s.Limiter.CheckSize(limit.Blob, size); err == nil {
					r.value, err = s.Cluster.Stage(value, size)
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

// notWritten words a failure of the cluster, a full disk included, as the one
// error after which Inductor compiles for itself rather than end the job.
func notWritten(err error) error {
	if err == nil {
		return nil
	}
	return replyError("LOADING " + err.Error())
}

// A link is the connection under a session's buffers.
type link struct {
	net.Conn
	session *session
	timed   bool
}

// Read sends the replies so far before it waits, so a pipeline's go out together.
func (l *link) Read(p []byte) (int, error) {
	if err := l.session.out.Flush(); err != nil {
		return 0, err
	}
	if l.session.busy {
		_ = l.SetReadDeadline(time.Now().Add(l.session.Limiter.Stall)) // fails only where Read does
	} else if l.timed {
		_ = l.SetReadDeadline(time.Time{})
	}
	l.timed = l.session.busy
	return l.Conn.Read(p)
}

func (l *link) Write(p []byte) (int, error) { return l.writable().Write(p) }

// writable returns the connection, for one write.
func (l *link) writable() net.Conn {
	_ = l.SetWriteDeadline(time.Now().Add(l.session.Limiter.Stall))
	return l.Conn
}
