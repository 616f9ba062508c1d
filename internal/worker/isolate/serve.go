package isolate

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
)

// The child takes over before main, so it reads no flags, configuration or token.
func init() {
	if len(os.Args) == 0 || os.Args[0] != childName {
		return
	}
	step := serve
	if slices.Contains(os.Args, confineFlag) {
		step = restartConfined
	}
	fmt.Fprintln(os.Stderr, step())
	os.Exit(1)
}

func serve() error {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		_ = unix.Kill(-os.Getpid(), unix.SIGKILL) // this process's own group
		os.Exit(1)
	}()
	prepareToCrash()
	unix.CloseOnExec(requestsFD)
	unix.CloseOnExec(repliesFD)
	unix.CloseOnExec(buffersFD)
	requests, replies := json.NewDecoder(os.NewFile(requestsFD, "requests")), json.NewEncoder(os.NewFile(repliesFD, "replies"))
	var h hello
	if err := requests.Decode(&h); err != nil {
		return err
	}
	shared, err := mapShared(sharedFD, h.Shared)
	if err != nil {
		return err
	}
	e, err := exec.Load(h.Entry, func(blob artifact.Blob) (*os.File, error) {
		fd, err := unix.Dup(firstBlobFD + slices.Index(h.Blobs, blob))
		return os.NewFile(uintptr(fd), blob.Digest.Short()), err
	})
	unix.Close(sharedFD)
	for i := range h.Blobs {
		unix.Close(firstBlobFD + i)
	}
	rt := exec.NewRuntime(h.Threads)
	for r := (reply{Failure: failureOf(err)}); ; {
		if err := replies.Encode(r); err != nil {
			return err
		}
		var c call
		if err := requests.Decode(&c); err != nil {
			return err
		}
		r = c.run(e, rt, shared)
	}
}

func (c *call) run(e *exec.Executable, rt *exec.Runtime, shared []byte) reply {
	var buffer []byte
	if c.BufferBytes > 0 {
		var err error
		buffer, err = receiveBuffer(c.BufferBytes)
		if err != nil {
			return reply{Failure: failureOf(fmt.Errorf("map the inputs: %w", err))}
		}
		defer func() { _ = unix.Munmap(buffer) }()
	}
	inputs := make([]artifact.Tensor, len(c.Inputs))
	for i, p := range c.Inputs {
		place := shared
		if p.InBuffer {
			place = buffer
		}
		t, err := p.in(place)
		if err != nil {
			return reply{Failure: failureOf(err)}
		}
		inputs[i] = t
	}
	memory, offsets := allocator{shared, c.Used}, []int64{}
	result, err := e.Run(context.Background(), rt, inputs, exec.RunOptions{
		Seed: c.Seed, Profile: c.Profile, MemoryLimit: c.MemoryLimit,
		Allocate: func(size int64) ([]byte, error) {
			data, offset, err := memory.allocate(size)
			offsets = append(offsets, offset)
			return data, err
		},
	})
	if err != nil {
		return reply{Used: memory.used, Failure: failureOf(err)}
	}
	r := reply{Used: memory.used, ArenaBytes: result.ArenaBytes, Profile: result.Profile}
	for i, t := range result.Outputs {
		r.Outputs = append(r.Outputs, sharedTensor{DType: t.DType, Shape: t.Shape, Offset: offsets[i]})
	}
	return r
}

func mapShared(fd int, size int64) ([]byte, error) {
	return unix.Mmap(fd, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}
