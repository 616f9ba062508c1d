package cluster_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/sample"
)

// keys is how many objects are overwritten and deleted again and again.
const keys = 4

// An op is a request on one register: an object's key, or a name.
type op struct{ kind, key, value string }

// A result is what came back. An unknown write may take effect at any later time, or never.
type result struct {
	value   string
	missed  bool
	unknown bool
}

func byRegister(history []porcupine.Operation) map[string][]porcupine.Operation {
	parts := map[string][]porcupine.Operation{}
	for _, o := range history {
		key := o.Input.(op).key
		parts[key] = append(parts[key], o)
	}
	return parts
}

var register = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, output any) (bool, any) {
		switch o, r := input.(op), output.(result); o.kind {
		case "write":
			return true, o.value
		case "delete":
			return r.unknown || r.missed == (state == ""), ""
		default:
			return r.value == state, state
		}
	},
}

// A history is all that the clients of a fault test did and saw.
type history struct {
	start time.Time

	mu         sync.Mutex
	operations []porcupine.Operation
	kept       []string        // keys that were written once, and acknowledged
	models     []*sample.Model // likewise
	writes     int             // acknowledged
	unknown    int
	noSpace    error // the last refusal for lack of space
	wrong      error

	mayBeFull bool // a disk has been filled, so noSpace is no fault
}

func (h *history) acknowledged() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.writes
}

// record makes a request, and reports whether its outcome is known.
func (h *history) record(worker int, o op, do func() (string, error)) bool {
	called := time.Since(h.start).Nanoseconds()
	value, err := do()
	r, returned := result{value: value, missed: errors.Is(err, artifact.ErrNotFound)}, time.Since(h.start).Nanoseconds()
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil && !r.missed {
		if errors.Is(err, artifact.NoSpace) {
			h.noSpace = fmt.Errorf("%+v: %w", o, err)
		} else if !errors.Is(err, artifact.ErrUnavailable) && !errors.Is(err, context.Canceled) {
			h.wrong = fmt.Errorf("%+v: %w", o, err)
		}
		if o.kind == "read" {
			return false
		}
		r.unknown, returned = true, math.MaxInt64
		h.unknown++
	}
	if o.kind != "read" && !r.unknown {
		h.writes++
		if o.key == o.value {
			h.kept = append(h.kept, o.key)
		}
	}
	h.operations = append(h.operations, porcupine.Operation{ClientId: worker, Input: o, Call: called, Output: r, Return: returned, Metadata: err})
	return !r.unknown
}

// body is an object that names itself. Half span several sectors of the log, and one in four is too large for it.
func body(value string) []byte {
	size := []int{200, 3 << 10, 6 << 10, 40 << 10}[artifact.Sum([]byte(value))[0]%4]
	return append([]byte(value+"\n"), sample.Bytes(value, size)...)
}

func readObject(ctx context.Context, from *client.Client, key string) (string, error) {
	r, _, err := from.OpenObject(ctx, namespace, key, client.Linearizable)
	if err != nil {
		return "", err
	}
	defer r.Close()
	data, err := io.ReadAll(r)
	if errors.Is(err, artifact.ErrNotFound) { // replaced while its download was being resumed
		return "", artifact.ErrUnavailable
	}
	value, _, _ := bytes.Cut(data, []byte("\n"))
	if err == nil && !bytes.Equal(data, body(string(value))) {
		err = errors.New("the object's bytes are wrong")
	}
	return string(value), err
}

// write makes one random write. Its value is unique.
func (h *history) write(ctx context.Context, random *rand.Rand, worker int, to *client.Client, value string) bool {
	key := fmt.Sprint("key", random.IntN(keys))
	switch choice := random.IntN(40); {
	case choice == 0:
		m := sample.New(value)
		return h.record(worker, op{"write", m.Name, m.Code.Hash.String()}, func() (string, error) {
			_, err := to.Publish(ctx, m.Publication, m.Open)
			if err == nil {
				h.mu.Lock()
				defer h.mu.Unlock()
				h.models = append(h.models, m)
			}
			return "", err
		})
	case choice < 3:
		m := sample.New(value)
		m.Name, m.Entries = "name", nil
		return h.record(worker, op{"write", m.Name, m.Code.Hash.String()}, func() (string, error) {
			_, err := to.Publish(ctx, m.Publication, m.Open)
			return "", err
		})
	case choice < 8:
		return h.record(worker, op{"delete", key, ""}, func() (string, error) { return "", to.DeleteObject(ctx, namespace, key) })
	default:
		if choice < 22 {
			key = value
		}
		return h.record(worker, op{"write", key, value}, func() (string, error) {
			data := body(value)
			return "", to.PutObject(ctx, namespace, key, bytes.NewReader(data), int64(len(data)))
		})
	}
}

func (h *history) read(ctx context.Context, random *rand.Rand, worker int, from *client.Client) bool {
	return h.readRegister(ctx, random.IntN(keys+1), worker, from)
}

// readRegister reads one of the keys or, past the last of them, the name.
func (h *history) readRegister(ctx context.Context, number, worker int, from *client.Client) bool {
	if number < keys {
		key := fmt.Sprint("key", number)
		return h.record(worker, op{"read", key, ""}, func() (string, error) { return readObject(ctx, from, key) })
	}
	return h.record(worker, op{"read", "name", ""}, func() (string, error) {
		code, err := from.Resolve(ctx, "name")
		if err != nil {
			return "", err
		}
		return code.String(), nil
	})
}

var errLostWrite = errors.New("an acknowledged write is lost")

// readBack reads all that was written once, and adds a last read of each register to the history. The load must have stopped.
func (h *history) readBack(ctx context.Context, worker int, from *client.Client) error {
	for _, key := range h.kept {
		if value, err := readObject(ctx, from, key); value != key || err != nil {
			return unreadable("object "+key, err)
		}
	}
	for _, m := range h.models {
		state, err := from.Timeline(ctx, m.Name, 0)
		if err == nil {
			err = m.Check(func(blob artifact.Blob) (io.ReadCloser, error) { return from.OpenBlob(ctx, blob) })
		}
		if err != nil || len(state.Entries) != len(m.Entries) {
			return unreadable("model "+m.Name, err)
		}
	}
	for number := range keys + 1 {
		if !h.readRegister(ctx, number, worker, from) {
			return errors.Join(fmt.Errorf("register %d cannot be read", number), h.wrong)
		}
	}
	return nil
}

func unreadable(what string, err error) error {
	if errors.Is(err, artifact.ErrUnavailable) {
		return fmt.Errorf("reading %s: %w", what, err)
	}
	return errors.Join(fmt.Errorf("%w: %s", errLostWrite, what), err)
}

var errNotLinearizable = errors.New("the history is not linearizable")

func (h *history) check() error {
	for _, part := range byRegister(h.operations) {
		switch porcupine.CheckOperationsTimeout(register, part, 5*time.Minute) {
		case porcupine.Illegal:
			return fmt.Errorf("%w:%s", errNotLinearizable, h.describe(part))
		case porcupine.Unknown:
			return fmt.Errorf("the check of the history ran out of time:%s", h.describe(part))
		}
	}
	if h.mayBeFull {
		return h.wrong
	}
	return errors.Join(h.wrong, h.noSpace)
}

// describe lists operations with the times of day at which each began and ended, as the nodes' logs have them.
func (h *history) describe(operations []porcupine.Operation) string {
	clock := func(at int64) string { return h.start.Add(time.Duration(at)).Format("15:04:05.000") }
	var text strings.Builder
	for _, o := range operations {
		in, out, end := o.Input.(op), o.Output.(result), clock(o.Return)
		if out.unknown {
			end = "unknown"
		}
		fmt.Fprintf(&text, "\n  %s to %-12s client %d: %s %s %.12s", clock(o.Call), end, o.ClientId, in.kind, in.key, in.value+out.value)
		if o.Metadata != nil {
			fmt.Fprintf(&text, " (%.150v)", o.Metadata)
		}
	}
	return text.String()
}
