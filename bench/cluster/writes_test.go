// Package cluster_test measures a cluster of real processes. See docs/design/benchmarks.md.
//
//	go test ./bench/cluster -run '^$' -bench . -benchtime 1x -timeout 30m
package cluster_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

const (
	namespace = "bench"
	valueSize = 4 << 10
	turns     = 3
	turnTime  = time.Second
	// rest lets one system finish its background writes before the other's turn.
	rest = 700 * time.Millisecond
)

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func put(ctx context.Context, c *client.Client, key string, value []byte) error {
	return c.PutObject(ctx, namespace, key, bytes.NewReader(value), int64(len(value)))
}

// fresh returns a random key and a value that does not compress, as a compiler cache writes them.
func fresh() (string, []byte) {
	value := make([]byte, valueSize)
	_, _ = rand.Read(value)
	return hex.EncodeToString(value[:32]), value
}

// rate returns the writes a second that the given number of clients reach, each waiting for its answers.
func rate(b *testing.B, clients int, length time.Duration, write func(client int, key string, value []byte) error) float64 {
	var count atomic.Int64
	var group errgroup.Group
	start := time.Now()
	for i := range clients {
		group.Go(func() error {
			for time.Since(start) < length {
				key, value := fresh()
				if err := write(i, key, value); err != nil {
					return err
				}
				count.Add(1)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		b.Fatal(err)
	}
	defer time.Sleep(rest)
	return float64(count.Load()) / time.Since(start).Seconds()
}

// BenchmarkWrites gives the two systems turns at 4 KiB writes, and reports the medians.
func BenchmarkWrites(b *testing.B) {
	ours, theirs := testcluster.Start(b, 3), startEtcd(b)
	var nodes []*client.Client
	for _, n := range ours.Nodes {
		nodes = append(nodes, n.Client())
	}
	for _, load := range []struct {
		clients int
		to      string
		offset  func(client int) int // from the leader
	}{
		{1, "leader", func(int) int { return 0 }},
		{64, "leader", func(int) int { return 0 }},
		{1, "follower", func(int) int { return 1 }},
		{64, "all", func(client int) int { return client }},
	} {
		b.Run(fmt.Sprintf("clients=%d/to=%s", load.clients, load.to), func(b *testing.B) {
			var ourRates, theirRates []float64
			for range turns {
				leader := slices.Index(ours.Nodes, ours.Leader())
				ourRates = append(ourRates, rate(b, load.clients, turnTime, func(i int, key string, value []byte) error {
					return put(b.Context(), nodes[(leader+load.offset(i))%3], key, value)
				}))
				leader = theirs.leader(b)
				theirRates = append(theirRates, rate(b, load.clients, turnTime, func(i int, key string, value []byte) error {
					return theirs.put(b.Context(), (leader+load.offset(i))%3, key, value)
				}))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(ourRates), "artifactd-writes/s")
			b.ReportMetric(median(theirRates), "etcd-writes/s")
			b.ReportMetric(median(ourRates)/median(theirRates), "ratio")
		})
	}
}

// BenchmarkFailover kills the leader, and times the first write that is acknowledged after it.
func BenchmarkFailover(b *testing.B) {
	const kills = 15
	c := testcluster.Start(b, 3)
	all := c.Client()
	var gaps []time.Duration
	for range kills {
		key, value := fresh()
		leader := c.Leader()
		if err := put(b.Context(), all, key, value); err != nil {
			b.Fatal(err)
		}
		start := time.Now()
		leader.Kill()
		if err := put(b.Context(), all, key, value); err != nil {
			b.Fatal(err)
		}
		gaps = append(gaps, time.Since(start))
		c.StartAll()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(milliseconds(median(gaps)), "median-ms")
	b.ReportMetric(milliseconds(slices.Max(gaps)), "worst-ms")
}
