package ops_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func TestARollingRestartDropsNoRequest(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	jobs := []func(context.Context, *client.Client, string) error{
		writeAndRead(100), writeAndRead(100), writeAndRead(100), writeAndRead(300 << 10), publishAndResolve(t), publishAndResolve(t),
	}
	rounds, longest := make([]atomic.Int64, len(jobs)), make([]time.Duration, len(jobs))
	var stop atomic.Bool
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop.Store(true)
	servers := strings.Split(c.Servers(), ",")
	for i, job := range jobs {
		// With a user's settings, and each starting at another node.
		all, err := client.New(slices.Concat(servers[i%3:], servers[:i%3]))
		must(t, err)
		workers.Go(func() {
			defer all.Close()
			for ; !stop.Load(); rounds[i].Add(1) {
				began := time.Now()
				if err := job(t.Context(), all, fmt.Sprint(i, "-", rounds[i].Load())); err != nil {
					t.Errorf("client %d, round %d: %v", i, rounds[i].Load(), err)
				}
				longest[i] = max(longest[i], time.Since(began))
			}
		})
	}
	// progress waits until every client has done some more, so that each step happens under load.
	progress := func() {
		for i := range rounds {
			goal := rounds[i].Load() + 3
			testcluster.Eventually(t, func() error {
				if rounds[i].Load() < goal {
					return fmt.Errorf("client %d is stuck", i)
				}
				return nil
			})
		}
	}
	restart := func(n *testcluster.Node) {
		progress()
		n.Stop()
		progress()
		n.Start()
		n.WaitReady()
	}
	for _, n := range c.Nodes {
		restart(n)
	}
	restart(c.Leader())
	progress()
	stop.Store(true)
	workers.Wait()

	// Whatever was acknowledged is still there, on every node.
	var objects, codes int64
	for i := range rounds {
		if t.Logf("client %d: %d rounds, the longest of %v", i, rounds[i].Load(), longest[i]); i < 4 {
			objects += rounds[i].Load()
		} else {
			codes += rounds[i].Load()
		}
	}
	for _, n := range c.Nodes {
		status, err := n.Client().Status(t.Context())
		must(t, err)
		if status.Usage.Objects != objects || status.Usage.Codes != codes {
			t.Errorf("node %s holds %+v, want %d objects and %d codes", n.ID, status.Usage, objects, codes)
		}
	}
}

func writeAndRead(size int) func(context.Context, *client.Client, string) error {
	return func(ctx context.Context, c *client.Client, key string) error {
		content := make([]byte, size)
		_, _ = rand.Read(content)
		if err := c.PutObject(ctx, "restart", key, bytes.NewReader(content), int64(size)); err != nil {
			return err
		}
		body, _, err := c.OpenObject(ctx, "restart", key, client.Linearizable)
		if err != nil {
			return err
		}
		defer body.Close()
		got, err := io.ReadAll(body)
		if err == nil && !bytes.Equal(got, content) {
			err = fmt.Errorf("%s came back as %d other bytes", key, len(got))
		}
		return err
	}
}

func publishAndResolve(t *testing.T) func(context.Context, *client.Client, string) error {
	return func(ctx context.Context, c *client.Client, name string) error {
		if _, err := c.Publish(ctx, sketch(t, name, 1), openEmptyProgram); err != nil {
			return err
		}
		code, err := c.Resolve(ctx, name)
		if err == nil && code != hashOf(name) {
			err = fmt.Errorf("%s resolves to %s", name, code)
		}
		return err
	}
}
