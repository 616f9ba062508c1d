// Package gocache is a GOCACHEPROG: the go command's build cache, kept on this
// machine and shared through a cluster.
//
// An action's output is the object named after the action's ID. The go command's
// output ID is the SHA-256 digest of the output, and so is the object's own digest.
package gocache

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
)

const (
	maxLine = 64 << 10 // a request, without its body
	maxGets = 64       // in progress at once
)

// The messages are those of cmd/go/internal/cacheprog.

type request struct {
	ID                 int64
	Command            string
	ActionID, OutputID []byte
	BodySize           int64
}

type response struct {
	ID            int64
	Err           string     `json:",omitempty"`
	KnownCommands []string   `json:",omitempty"`
	Miss          bool       `json:",omitempty"`
	OutputID      []byte     `json:",omitempty"`
	Size          int64      `json:",omitempty"`
	Time          *time.Time `json:",omitempty"`
	DiskPath      string     `json:",omitempty"`
}

// A session is the exchange with one go command.
type session struct {
	local  *local
	shared *shared
	in     *bufio.Reader

	mu  sync.Mutex
	out *json.Encoder
}

// Serve answers the go command until it closes the cache, and then finishes its
// uploads. The go command waits for that.
func Serve(ctx context.Context, in io.Reader, out io.Writer, config Config) error {
	l, err := openLocal(config.Dir, config.Limit)
	if err != nil && config.GoCache != "" {
		l, err = openLocal(filepath.Join(config.GoCache, "artifactd"), config.Limit)
	}
	if err != nil {
		return err
	}
	defer l.close()
	l.key = config.Key
	c := &session{local: l, shared: newShared(ctx, config, l), in: bufio.NewReaderSize(in, maxLine), out: json.NewEncoder(out)}
	defer c.shared.wait()
	var gets errgroup.Group
	gets.SetLimit(maxGets)
	err = c.reply(response{KnownCommands: []string{"get", "put", "close"}}, nil)
	for closed := false; err == nil && !closed; {
		var r request
		r, err = c.next()
		if err != nil {
			break
		}
		switch r.Command {
		case "get":
			gets.Go(func() error { return c.reply(c.get(ctx, r), nil) })
		case "put":
			err = c.put(ctx, r)
		case "close":
			closed, err = true, errors.Join(gets.Wait(), c.reply(response{ID: r.ID}, nil))
		default:
			err = fmt.Errorf("the command %.40q is not get, put or close", r.Command)
		}
	}
	if err == io.EOF { //nolint:errorlint // an end inside a message is wrapped, and is a failure
		err = nil
	}
	return errors.Join(err, gets.Wait())
}

func (c *session) reply(r response, failure error) error {
	if failure != nil {
		r = response{ID: r.ID, Err: failure.Error()}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.out.Encode(r)
}

// skipSpace stops before the next byte that is not white space.
func (c *session) skipSpace() error {
	for {
		b, err := c.in.ReadByte()
		if err != nil {
			return err
		}
		if b > ' ' {
			return c.in.UnreadByte()
		}
	}
}

func (c *session) next() (r request, err error) {
	if err := c.skipSpace(); err != nil {
		return r, err
	}
	line, err := c.in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return r, fmt.Errorf("a request has over %d bytes", maxLine)
	}
	if err := json.Unmarshal(line, &r); err != nil {
		return r, fmt.Errorf("the input is not a request of the go command: %w", err)
	}
	return r, nil
}

func (c *session) get(ctx context.Context, r request) response {
	found, ok := c.local.get(r.ActionID)
	if !ok {
		found, ok = c.shared.get(r.ActionID)
	}
	if !ok {
		found, ok = c.local.adopt(ctx, c.shared.config.GoCache, r.ActionID)
		if !ok {
			return response{ID: r.ID, Miss: true}
		}
		c.shared.put(r.ActionID, found)
	}
	return response{ID: r.ID, OutputID: found.Digest[:], Size: found.Size, Time: &found.Time, DiskPath: found.path}
}

// put takes the body that follows a request. It fails only if the session cannot go on.
func (c *session) put(ctx context.Context, r request) error {
	body := &quoted{in: c.in, ended: r.BodySize == 0}
	if !body.ended {
		err := c.skipSpace()
		if quote, _ := c.in.ReadByte(); err != nil || quote != '"' {
			return errors.New("a put request is not followed by its body")
		}
	}
	stored, failure := output{}, errors.New("the output ID is not a SHA-256 digest")
	if len(r.OutputID) == len(artifact.Digest{}) && r.BodySize >= 0 {
		made := output{Blob: artifact.Blob{Digest: artifact.Digest(r.OutputID), Size: r.BodySize}, Time: time.Now()}
		stored, failure = c.local.put(ctx, r.ActionID, made, base64.NewDecoder(base64.StdEncoding, body))
	}
	if _, err := io.Copy(io.Discard, body); err != nil {
		return fmt.Errorf("reading the body of a put request: %w", err)
	}
	if failure == nil {
		c.shared.put(r.ActionID, stored)
	}
	return c.reply(response{ID: r.ID, DiskPath: stored.path}, failure)
}

// quoted reads up to the closing quote of a JSON string that has no escapes.
type quoted struct {
	in    *bufio.Reader
	ended bool
}

func (q *quoted) Read(p []byte) (int, error) {
	if q.ended {
		return 0, io.EOF
	}
	if _, err := q.in.Peek(1); err != nil {
		return 0, io.ErrUnexpectedEOF
	}
	ahead, _ := q.in.Peek(min(len(p), q.in.Buffered()))
	text, _, ended := bytes.Cut(ahead, []byte(`"`))
	n := copy(p, text)
	q.ended = ended
	if ended {
		text = ahead[:n+1]
	}
	_, err := q.in.Discard(len(text))
	return n, err
}
