package isolate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	osexec "os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/system/memory"
)

const (
	unlimitedShared = 128 << 30 // address space only: pages exist once they are touched
	keptShared      = 32 << 20  // pages past this are freed after a call
)

var errDiedIdle = fmt.Errorf("%w before the call", ErrKilled)

// A child is the parent's side of one process. One goroutine uses it at a time.
type child struct {
	executable *Executable
	config     *Config
	cmd        *osexec.Cmd
	output     tail
	shared     []byte
	pipes      pipes
	buffers    *os.File // the socket
	decoder    *json.Decoder
	bytes      int64 // resident, as of measured
	measured   time.Time
	stopped    bool
}

func startChild(ctx context.Context, e *Executable) (*child, error) {
	c := &child{executable: e, config: &e.supervisor.config}
	if err := c.spawn(); err != nil {
		c.release()
		return nil, fmt.Errorf("start a process for kernels: %w", err)
	}
	r, err := c.exchange(ctx, hello{e.entry, e.blobs, int64(len(c.shared)), c.config.Threads})
	if err == nil && r.Failure != nil {
		c.stop()
		err = r.Failure
	}
	return c, err
}

func (c *child) spawn() error {
	size := cmp.Or(c.config.Memory, unlimitedShared)
	shared, err := newShared(size)
	if err != nil {
		return err
	}
	defer shared.Close()
	c.shared, err = mapShared(int(shared.Fd()), size)
	if err != nil {
		return err
	}
	var requests, replies *os.File
	requests, c.pipes.requests, err = os.Pipe()
	if err != nil {
		return err
	}
	defer requests.Close()
	c.pipes.replies, replies, err = os.Pipe()
	if err != nil {
		return err
	}
	defer replies.Close()
	var buffers *os.File
	c.buffers, buffers, err = newSocketPair()
	if err != nil {
		return err
	}
	defer buffers.Close()
	c.pipes.check, c.output.copyTo = c.check, c.config.Output
	c.decoder = json.NewDecoder(&c.pipes)

	self, err := ownPath()
	if err != nil {
		return err
	}
	c.cmd = &osexec.Cmd{
		Path: self, Args: []string{childName}, Stdout: &c.output, Stderr: &c.output, WaitDelay: time.Second,
		ExtraFiles:  slices.Concat([]*os.File{requests, replies, shared, buffers}, make([]*os.File, firstBlobFD-buffersFD-1), c.executable.files),
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if c.config.Confine {
		c.cmd.Args, c.cmd.Dir = append(c.cmd.Args, confineFlag), "/"
		c.cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
			name, _, _ := strings.Cut(v, "=")
			return !slices.Contains([]string{"GODEBUG", "LD_LIBRARY_PATH", "TMPDIR"}, name)
		})
	}
	if _, err := c.cmd.StdinPipe(); err != nil {
		return err
	}
	return c.cmd.Start()
}

func (c *child) run(ctx context.Context, inputs []artifact.Tensor, opts exec.RunOptions) (*exec.Result, error) {
	request := call{Seed: opts.Seed, Profile: opts.Profile, MemoryLimit: cmp.Or(opts.MemoryLimit, c.config.Memory)}
	memory := allocator{shared: c.shared}
	defer func() {
		if !c.stopped && memory.used > keptShared {
			freePages(c.shared[keptShared:])
		}
	}()
	buffer := bufferIn(ctx)
	for i, t := range inputs {
		if err := t.Validate(); err != nil {
			return nil, fmt.Errorf("input %d: %w", i, err)
		}
		// An input in the buffer takes its share of the limit too, but no page.
		data, offset, err := memory.allocate(int64(len(t.Data)))
		if err != nil {
			return nil, err
		}
		if at, inside := buffer.offsetOf(t.Data); inside {
			request.Inputs, request.BufferBytes = append(request.Inputs, sharedTensor{t.DType, t.Shape, at, true}), buffer.memory.used
			continue
		}
		copy(data, t.Data)
		request.Inputs = append(request.Inputs, sharedTensor{t.DType, t.Shape, offset, false})
	}
	if request.BufferBytes > 0 {
		if err := buffer.send(c.buffers); err != nil {
			c.stop()
			return nil, fmt.Errorf("%w: %w", errDiedIdle, err)
		}
	}
	request.Used = memory.used
	r, err := c.exchange(ctx, request)
	if err != nil {
		return nil, err
	}
	memory.used = min(max(memory.used, r.Used), int64(len(c.shared)))
	if r.Failure != nil {
		return nil, r.Failure
	}
	outputs, err := c.copyOut(r.Outputs, opts.Allocate)
	if err != nil {
		return nil, err
	}
	return &exec.Result{Outputs: outputs, ArenaBytes: r.ArenaBytes, Profile: r.Profile}, nil
}

func (c *child) copyOut(list []sharedTensor, allocate func(int64) ([]byte, error)) ([]artifact.Tensor, error) {
	outputs, total := make([]artifact.Tensor, len(list)), 0
	for i, p := range list {
		t, err := p.in(c.shared)
		total += len(t.Data)
		if err != nil || total > len(c.shared) {
			return nil, errors.New("the kernel's process gave outputs that do not fit its memory")
		}
		var data []byte
		if allocate != nil {
			data, err = allocate(int64(len(t.Data)))
		}
		if data == nil && err == nil {
			data, err = memory.Allocate(int64(len(t.Data)))
		}
		if err != nil {
			return nil, err
		}
		t.Data = data[:len(t.Data)]
		c.moveOut(t.Data, p.Offset)
		outputs[i] = t
	}
	return outputs, nil
}

// moveOut copies an output, and frees its pages as it goes, so that a large one exists only once.
func (c *child) moveOut(to []byte, offset int64) {
	const step = 4 << 20 // a multiple of any page size
	for len(to) > 0 {
		from := c.shared[offset:][:min(int64(len(to)), step-offset%step)]
		copy(to, from)
		if len(from) == step && offset >= keptShared {
			freePages(from)
		}
		to, offset = to[len(from):], offset+int64(len(from))
	}
}

// exchange sends a message and waits for the reply. An error means that the child
// has been stopped.
func (c *child) exchange(ctx context.Context, message any) (*reply, error) {
	c.output.reset()
	c.pipes.begin(ctx)
	r := new(reply)
	err := json.NewEncoder(&c.pipes).Encode(message)
	sent := err == nil
	if sent {
		err = c.decoder.Decode(r)
	}
	if err == nil {
		return r, nil
	}
	ending := c.stop()
	switch _, isCall := message.(call); {
	case c.pipes.checkErr != nil:
		err = c.pipes.checkErr
	case !sent && isCall:
		return nil, errDiedIdle
	case !sent || errors.Is(err, io.EOF):
		err = fmt.Errorf("%w: %s", ErrKilled, ending)
	default:
		err = fmt.Errorf("%w: it sent a malformed reply", ErrKilled)
	}
	if text := c.output.String(); text != "" {
		err = fmt.Errorf("%w, after printing %q", err, text)
	}
	return nil, err
}

// check returns why an exchange that has taken this long must end, or nil.
func (c *child) check(ctx context.Context, elapsed time.Duration) error {
	if limit := c.config.Deadline; limit > 0 && elapsed > limit {
		return fmt.Errorf("%w: it did not return within the deadline of %v", ErrKilled, limit)
	}
	if limit := c.config.Memory; limit > 0 && c.resident() > limit {
		return fmt.Errorf("%w: it went %w of %d bytes", ErrKilled, exec.ErrMemoryLimit, limit)
	}
	return cmp.Or(context.Cause(ctx), context.Cause(c.executable.supervisor.ctx))
}

// resident returns the child's memory. Measuring it would add a tenth to a
// short call, so such a call reuses a recent measurement.
func (c *child) resident() int64 {
	if time.Since(c.measured) >= checkEvery || time.Since(c.pipes.began) >= checkEvery/10 {
		c.bytes, c.measured = residentBytes(c.cmd.Process.Pid), time.Now()
	}
	return c.bytes
}

// stop ends the child and whatever it started, and says how it ended.
func (c *child) stop() string {
	c.stopped = true
	// Kill before Wait, while no other process can have the ID. The second kill is
	// for a child that has left its process group.
	_, _ = unix.Kill(-c.cmd.Process.Pid, unix.SIGKILL), c.cmd.Process.Kill()
	err := c.cmd.Wait()
	c.release()
	if c.cmd.ProcessState == nil {
		return err.Error()
	}
	status := c.cmd.ProcessState.Sys().(syscall.WaitStatus)
	if status.Signaled() {
		return fmt.Sprintf("%v (%s)", status.Signal(), unix.SignalName(status.Signal()))
	}
	return fmt.Sprintf("it exited with status %d", status.ExitStatus())
}

func (c *child) release() {
	c.pipes.requests.Close()
	c.pipes.replies.Close()
	c.buffers.Close()
	_ = unix.Munmap(c.shared)
}
