package cluster_test

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// anonymous returns a process's anonymous resident memory, in MiB. It needs Linux.
func anonymous(b *testing.B, n *testcluster.Node) (mib float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.PID()))
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	if _, scanErr := fmt.Sscan(rest, &mib); err != nil || scanErr != nil {
		b.Error("reading the node's memory:", errors.Join(err, scanErr))
	}
	return mib / 1024
}

// watchMemory samples the nodes until the function that it returns is called, which gives the peak of any one.
func watchMemory(b *testing.B, nodes ...*testcluster.Node) func() float64 {
	var peak float64
	stop := repeat(b, 20*time.Millisecond, func() {
		for _, n := range nodes {
			peak = max(peak, anonymous(b, n))
		}
	})
	return func() float64 { stop(); return peak }
}

func repeat(b *testing.B, every time.Duration, do func()) (stop func()) {
	ctx, cancel := context.WithCancel(b.Context())
	var group sync.WaitGroup
	group.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(every) {
			do()
		}
	})
	return func() { cancel(); group.Wait() }
}

// noise is an endless file that does not compress: one random MiB, with each page's offset written into it.
type noise []byte

func (n noise) ReadAt(p []byte, offset int64) (int, error) {
	for done := 0; done < len(p); {
		var page [4096]byte
		at := offset + int64(done)
		start := at &^ 4095
		copy(page[:], n[start%int64(len(n)):])
		binary.BigEndian.PutUint64(page[:], uint64(start))
		done += copy(p[done:], page[at-start:])
	}
	return len(p), nil
}

// BenchmarkLargeBlob writes 2 GiB through a follower and reads them through another, with small writes going on.
func BenchmarkLargeBlob(b *testing.B) {
	const size = 2 << 30
	c := testcluster.Start(b, 3)
	content, followers, all := noise(sample.Bytes("noise", 1<<20)), c.Followers(), c.Client()
	want := sha256.New()
	_, _ = io.Copy(want, io.NewSectionReader(content, 0, size))

	peak := watchMemory(b, c.Nodes...)
	var latencies []time.Duration
	stop := repeat(b, 10*time.Millisecond, func() {
		key, value := fresh()
		start := time.Now()
		if err := put(b.Context(), all, key, value); err != nil {
			b.Error(err)
		}
		latencies = append(latencies, time.Since(start))
	})
	start := time.Now()
	err := followers[0].Client().PutObject(b.Context(), namespace, "large", content, size)
	in := time.Since(start)
	if stop(); err != nil {
		b.Fatal(err)
	}

	start = time.Now()
	r, _, err := followers[1].Client().OpenObject(b.Context(), namespace, "large", client.Local)
	if err != nil {
		b.Fatal(err)
	}
	defer r.Close()
	got := sha256.New()
	if _, err := io.Copy(got, r); err != nil || artifact.Digest(got.Sum(nil)) != artifact.Digest(want.Sum(nil)) {
		b.Fatal("the blob came back different:", err)
	}
	slices.Sort(latencies)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(size/(1<<20)/in.Seconds(), "in-MiB/s")
	b.ReportMetric(size/(1<<20)/time.Since(start).Seconds(), "out-MiB/s")
	b.ReportMetric(peak(), "peak-anonymous-MiB")
	b.ReportMetric(milliseconds(median(latencies)), "small-write-median-ms")
	b.ReportMetric(milliseconds(latencies[len(latencies)*99/100]), "small-write-p99-ms")
}
