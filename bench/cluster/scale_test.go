package cluster_test

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/store"
)

func keyOf(i int64) string { return artifact.Sum(fmt.Append(nil, i)).String() }

var scaleDir = flag.String("scale.dir", "", "keep the filled folders of BenchmarkScale in `DIR`, for the next run")

// BenchmarkScale measures one node that holds objects of 256 bytes under random keys.
func BenchmarkScale(b *testing.B) {
	for _, objects := range []int64{100_000, 1_000_000} {
		b.Run(fmt.Sprint("objects=", objects), func(b *testing.B) {
			c := testcluster.New(b)
			node := c.Add()
			if *scaleDir != "" {
				node.Dir = filepath.Join(*scaleDir, fmt.Sprint(objects))
			}
			if _, err := os.Stat(node.Dir); err != nil {
				c.StartAll()
				node.Stop()
				fill(b, node, objects)
			}
			restart := func() float64 {
				start := time.Now()
				c.StartAll()
				return milliseconds(time.Since(start))
			}
			b.ReportMetric(restart(), "restart-ms")
			to := c.Client()
			b.ReportMetric(float64(lookUp(b, to, objects).Microseconds()), "look-up-µs")
			b.ReportMetric(anonymous(b, node), "reading-anonymous-MiB")
			if info, err := os.Stat(filepath.Join(node.Dir, storeapi.DatabaseFile)); err == nil {
				b.ReportMetric(float64(info.Size())/(1<<20), "database-MiB")
			}

			peak := watchMemory(b, node)
			b.ReportMetric(rate(b, 64, 4*time.Second, func(_ int, key string, value []byte) error {
				return put(b.Context(), to, key, value[:256])
			}), "writes/s")
			b.ReportMetric(peak(), "writing-anonymous-MiB")
			node.Kill()
			b.ReportMetric(restart(), "crash-restart-ms")
			node.Stop()
			b.ReportMetric(0, "ns/op")
		})
	}
}

// fill writes to a stopped node's store directly, which takes a fraction of the
// time. Recovery then brings its log into line.
func fill(b *testing.B, node *testcluster.Node, objects int64) {
	s, err := store.Open(node.Dir, store.Options{HasLog: true})
	const batch = 1000
	for first := int64(0); err == nil && first < objects; first += batch {
		changes := make([]storeapi.Change, batch)
		for i := range changes {
			value := sample.Bytes(keyOf(first+int64(i)), 256)
			changes[i] = storeapi.Change{Index: s.Index() + 1 + uint64(i), Time: time.Now()}
			changes[i].Payload.Inline = []storeapi.Inline{{Blob: artifact.BlobOf(value), Stored: value}}
		}
		_, err = s.ApplyAll(changes, func(i int, tx storeapi.Tx) (any, error) {
			return nil, tx.PutObject(storeapi.ObjectKey{Namespace: namespace, Key: keyOf(first + int64(i))}, changes[i].Payload.Inline[0].Blob)
		})
	}
	// The events of the writes, which a node drops after five minutes.
	later := time.Now().Add(6 * time.Minute)
	for prunable := true; err == nil && prunable; {
		_, err = s.Apply(storeapi.Change{Index: s.Index() + 1, Time: later}, func(tx storeapi.Tx) (any, error) {
			tx.Prune()
			prunable = tx.Prunable(later)
			return nil, nil
		})
	}
	if err == nil {
		err = s.Close()
	}
	if err != nil {
		b.Fatal(err)
	}
	if output, err := node.Offline("recover"); err != nil {
		b.Fatal(err, output)
	}
}

// lookUp returns the median time of a GET of a random object.
func lookUp(b *testing.B, from *client.Client, objects int64) time.Duration {
	times := make([]time.Duration, 10_000)
	for i := range times {
		key, start := keyOf(rand.N(objects)), time.Now()
		r, _, err := from.OpenObject(b.Context(), namespace, key, client.Local)
		if err == nil {
			_, err = io.Copy(io.Discard, r)
			_ = r.Close()
		}
		if err != nil {
			b.Fatal(err)
		}
		times[i] = time.Since(start)
	}
	return median(times)
}
