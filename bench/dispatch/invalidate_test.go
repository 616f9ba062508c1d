package dispatch_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/precompile"
	"github.com/artifactd/artifactd/store"
)

var root = artifact.Edge{Kind: artifact.OnName, To: "cudnn"}

func invalidate(b *testing.B, c *client.Client, want int) {
	if got := must(c.Invalidate(b.Context(), artifact.Invalidation{Roots: []artifact.Edge{root}})).Count; got != want {
		b.Fatalf("%d entries fell, want %d", got, want)
	}
}

// BenchmarkWatch times, from just before an invalidation is sent, how long each of
// 100 clients spread over three nodes takes to drop the entry.
func BenchmarkWatch(b *testing.B) {
	const clients = 100
	cluster, m := testcluster.Start(b, 3), sample.New("m")
	admin := cluster.Client()
	m.Depends, m.Entries[0].Target = []artifact.Edge{root}, artifact.Host()
	m.Began = must(admin.Publish(b.Context(), m.Publication, m.Open))

	ctx, stop := context.WithCancel(b.Context())
	var watchers sync.WaitGroup
	defer watchers.Wait()
	defer stop()
	updated := make(chan time.Time, 4*clients)
	for i := range clients {
		c := cluster.Nodes[i%3].Client()
		d := precompile.New(precompile.Config{Store: c, CacheDir: b.TempDir()})
		must(d.Open(ctx, "m"))
		watchers.Go(func() { _ = d.Watch(ctx, c, func(*precompile.Function) { updated <- time.Now() }) })
	}
	round := func() (delays []time.Duration) {
		began := time.Now()
		invalidate(b, admin, 1)
		for range clients {
			delays = append(delays, (<-updated).Sub(began))
		}
		m.Began = must(admin.Timeline(ctx, "m", 0)).Revision
		must(admin.Publish(ctx, m.Publication, m.Open))
		for range clients {
			<-updated
		}
		return delays
	}
	round() // the watches connect
	var delays []time.Duration
	for b.Loop() {
		delays = append(delays, round()...)
	}
	slices.Sort(delays)
	b.ReportMetric(delays[len(delays)/2].Seconds()*1e3, "p50-ms")
	b.ReportMetric(delays[len(delays)*99/100].Seconds()*1e3, "p99-ms")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkChain times one invalidation of a long chain.
func BenchmarkChain(b *testing.B) {
	for _, length := range []int{100_000, 200_000} {
		b.Run(fmt.Sprint("entries on three nodes/", length), func(b *testing.B) { entryChain(b, length) })
		b.Run(fmt.Sprint("codes in one store/", length), func(b *testing.B) { codeChain(b, length) })
	}
}

const batch = 1000

// firstLink returns an entry that depends on the root, and whose only blob is m's source.
func firstLink(m *sample.Model) artifact.Entry {
	e := m.Entries[0]
	e.Program, e.Libraries, e.Constants, e.Edges = m.Code.Source[0].Blob, nil, nil, []artifact.Edge{root}
	return e
}

// In entryChain each entry of one code depends on the one before. The time is the client's.
func entryChain(b *testing.B, length int) {
	for b.Loop() {
		b.StopTimer()
		cluster, m := testcluster.Start(b, 3), sample.New("chain")
		c, entry := cluster.Leader().Client(), firstLink(m)
		for range length / batch {
			m.Entries = nil
			for range batch {
				m.Entries = append(m.Entries, entry)
				entry.Edges = []artifact.Edge{{Kind: artifact.OnEntry, To: entry.ID().String()}}
			}
			must(c.Publish(b.Context(), m.Publication, m.Open))
		}
		for _, node := range cluster.Nodes {
			must(node.Client().Resolve(b.Context(), "chain")) // it has caught up
		}
		time.Sleep(2 * time.Second) // and flushed
		b.StartTimer()
		invalidate(b, c, length)
	}
}

// In codeChain each code has one entry, which depends on the code before. A request
// for each code would take minutes, so this drives a store directly, up to its fsync.
func codeChain(b *testing.B, length int) {
	for b.Loop() {
		b.StopTimer()
		s, m := must(store.Open(b.TempDir(), store.Options{})), sample.New("chain")
		payload, program, err := s.PackStream(strings.NewReader("program"), -1)
		entry := must(firstLink(m), err)
		entry.Program = program
		apply := func(do func(storeapi.Tx) (any, error)) storeapi.Outcome {
			outcome := must(s.Apply(storeapi.Change{Index: s.Index() + 1, Request: storeapi.NewID(), Time: time.Now(), Payload: payload}, do))
			return must(outcome, outcome.Result(nil))
		}
		for range length / (10 * batch) {
			apply(func(tx storeapi.Tx) (_ any, err error) {
				for i := 0; i < 10*batch && err == nil; i++ {
					err = tx.Publish(&artifact.Publication{Code: artifact.Code{Hash: entry.Code}, Entries: []artifact.Entry{entry}})
					entry.Edges, entry.Code = []artifact.Edge{{Kind: artifact.OnCode, To: entry.Code.String()}}, entry.ID()
				}
				return nil, err
			})
		}
		b.StartTimer()
		var fallout artifact.Fallout
		outcome := apply(func(tx storeapi.Tx) (any, error) { return tx.Invalidate([]artifact.Edge{root}) })
		if err := errors.Join(outcome.Result(&fallout), s.Close()); err != nil || fallout.Count != length {
			b.Fatalf("%d entries fell: %v", fallout.Count, err)
		}
	}
}
