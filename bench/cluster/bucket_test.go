package cluster_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testbucket"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// diskUsage is du: the blocks of a folder's files, each counted once.
func diskUsage(dir string) (used int64) {
	seen := map[uint64]bool{}
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			if stat := info.Sys().(*syscall.Stat_t); !seen[stat.Ino] {
				used, seen[stat.Ino] = used+stat.Blocks*512, true
			}
		}
		return nil
	})
	return used
}

// inParallel calls do for each number below count, on some goroutines, and returns how long that took.
func inParallel(b *testing.B, goroutines, count int, do func(i int) error) time.Duration {
	b.Helper()
	var group errgroup.Group
	group.SetLimit(goroutines)
	start := time.Now()
	for i := range count {
		group.Go(func() error { return do(i) })
	}
	testcluster.Must(b, group.Wait())
	return time.Since(start)
}

// BenchmarkTenTimesTheDisk writes 10 GiB to three nodes with 1 GiB each, reads them, deletes the nodes' folders, and reads them again.
func BenchmarkTenTimesTheDisk(b *testing.B) {
	const total, bound = 10 << 30, 1 << 30
	prefix := testbucket.New(b)
	c := testcluster.Start(b, 3, "--s3", prefix.URL(), "--s3-endpoint", prefix.Server, "--max-size", "1GiB")
	var objects []*io.SectionReader
	for size, left := []int64{100 << 10, 1 << 20, 8 << 20, 20 << 20, 100 << 20}, int64(total); left > 0; left -= objects[len(objects)-1].Size() {
		objects = append(objects, io.NewSectionReader(noise(sample.Bytes(fmt.Sprint(len(objects)), 1<<20)), 0, min(size[len(objects)%len(size)], left)))
	}
	var peak int64
	stop := repeat(b, 100*time.Millisecond, func() {
		for _, n := range c.Nodes {
			peak = max(peak, diskUsage(n.Dir))
		}
	})
	memory := watchMemory(b, c.Nodes...)
	clients := []*client.Client{c.Nodes[0].Client(), c.Nodes[1].Client(), c.Nodes[2].Client()}
	digests := make([]artifact.Digest, len(objects))
	inParallel(b, 2, len(objects), func(i int) (err error) {
		digests[i], err = hash(objects[i])
		return err
	})
	in := inParallel(b, 4, len(objects), func(i int) error {
		return clients[i%3].PutObject(b.Context(), namespace, fmt.Sprint(i), objects[i], objects[i].Size())
	})
	written := time.Now()
	readAll := func() time.Duration {
		return inParallel(b, 4, len(objects), func(i int) error {
			r, _, err := clients[(i+1)%3].OpenObject(b.Context(), namespace, fmt.Sprint(i), client.Local)
			if err != nil {
				return err
			}
			defer r.Close()
			if digest, err := hash(r); err != nil || digest != digests[i] {
				return fmt.Errorf("object %d came back different: %w", i, err)
			}
			return nil
		})
	}
	out := readAll()
	b.ReportMetric(memory(), "peak-anonymous-MiB")

	time.Sleep(time.Until(written.Add(62 * time.Second))) // the window of loss
	for _, n := range c.Nodes {
		n.Kill()
		testcluster.Must(b, os.RemoveAll(n.Dir))
	}
	start := time.Now()
	c.StartAll()
	b.ReportMetric(time.Since(start).Seconds(), "rebuild-s")
	readAll()
	stop()
	var inBucket int64
	for _, size := range prefix.Sizes("") {
		inBucket += size
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(inBucket)/(1<<30), "bucket-GiB")
	b.ReportMetric(total/(1<<20)/in.Seconds(), "in-MiB/s")
	b.ReportMetric(total/(1<<20)/out.Seconds(), "out-MiB/s")
	b.ReportMetric(float64(peak)/bound, "peak-disk/bound")
}

func hash(r io.Reader) (artifact.Digest, error) {
	sum := sha256.New()
	_, err := io.Copy(sum, r)
	return artifact.Digest(sum.Sum(nil)), err
}

// A throttled answer is sent at a set rate.
type throttled struct {
	http.ResponseWriter
	due time.Time
}

// About what one request to Amazon S3 gets.
const (
	s3Latency = 20 * time.Millisecond
	s3Rate    = 90e6
)

func (w *throttled) Write(p []byte) (int, error) {
	w.due = w.due.Add(time.Duration(float64(len(p)) / s3Rate * float64(time.Second)))
	if early := time.Until(w.due); early > 2*time.Millisecond {
		time.Sleep(early)
	}
	return w.ResponseWriter.Write(p)
}

// drain reads to the end through a large buffer, and keeps nothing.
func drain(r io.ReadCloser, want int64) error {
	defer r.Close()
	n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, r, make([]byte, min(want, 256<<10)))
	if err == nil && n != want {
		err = fmt.Errorf("got %d bytes, not %d", n, want)
	}
	return err
}

// BenchmarkBucketReads reads the same objects from the bucket directly, through a node with an empty cache,
// through it again, and through a node with no bucket.
func BenchmarkBucketReads(b *testing.B) {
	prefix := testbucket.New(b)
	prefix.SetFault(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodGet {
			w = &throttled{w, time.Now().Add(s3Latency)}
		}
		server.ServeHTTP(w, r)
	})
	plain, tiered := testcluster.Start(b, 1).Nodes[0], testcluster.New(b).Add()
	for _, link := range []struct{ name, url string }{{"loopback", prefix.Server}, {"throttled", prefix.Proxy}} {
		tiered.Kill()
		tiered.Flags = []string{"--s3", prefix.URL(), "--s3-endpoint", link.url}
		tiered.Start()
		tiered.WaitReady()
		for _, set := range []struct{ size, count int }{{1 << 20, 64}, {128 << 20, 1}} {
			b.Run(fmt.Sprintf("%s/%dMiB", link.name, set.size>>20), func(b *testing.B) {
				compareReads(b, prefix, link.url, plain, tiered, set.size, set.count)
			})
		}
	}
}

func compareReads(b *testing.B, prefix *testbucket.Prefix, endpoint string, plain, tiered *testcluster.Node, size, count int) {
	const rounds, rangeSize = 10, 8 << 20
	var keys []string
	var sizes []int64
	for i := range count {
		data := sample.Bytes(fmt.Sprint(size, "/", i), size)
		for _, n := range []*testcluster.Node{plain, tiered} {
			testcluster.Must(b, put(b.Context(), n.Client(), fmt.Sprint(size, "/", i), data))
		}
		stored := prefix.Sizes("blobs/" + artifact.Sum(data).String())
		key := slices.Collect(maps.Keys(stored))[0]
		keys, sizes = append(keys, prefix.Path+key), append(sizes, stored[key])
	}
	time.Sleep(1500 * time.Millisecond) // until the uploads have gone, which would link the files again

	direct := func(ctx context.Context, i int, from, to int64) error {
		input := &s3.GetObjectInput{Bucket: aws.String(testbucket.Name), Key: &keys[i], Range: aws.String(fmt.Sprintf("bytes=%d-%d", from, to-1))}
		object, err := prefix.API.GetObject(ctx, input, func(o *s3.Options) { o.BaseEndpoint = &endpoint })
		if err != nil {
			return err
		}
		return drain(object.Body, to-from)
	}
	through := func(n *testcluster.Node) func(int) error {
		return func(i int) error {
			response, err := http.Get(fmt.Sprint(n.URL(), "/cache/", namespace, "/", size, "/", i)) //nolint:bodyclose // drain does it
			if err != nil {
				return err
			}
			return drain(response.Body, int64(size))
		}
	}
	ways := []struct {
		name string
		read func(i int) error
	}{
		{"one-request", func(i int) error { return direct(b.Context(), i, 0, sizes[i]) }},
		{"four-ranges", func(i int) error {
			group, ctx := errgroup.WithContext(b.Context())
			group.SetLimit(4)
			for from := int64(0); from < sizes[i]; from += rangeSize {
				group.Go(func() error { return direct(ctx, i, from, min(from+rangeSize, sizes[i])) })
			}
			return group.Wait()
		}},
		{"cold", through(tiered)}, {"warm", through(tiered)}, {"no-bucket", through(plain)},
	}
	times := map[string][]time.Duration{}
	for range rounds {
		files, _ := filepath.Glob(filepath.Join(tiered.Dir, "blobs", "*"))
		for _, file := range files {
			testcluster.Must(b, os.Remove(file))
		}
		for _, way := range ways {
			if way.name == "warm" || way.name == "no-bucket" { // so that the kernel has seen as much use of both nodes' pages
				inParallel(b, 1, count, way.read)
			}
			time.Sleep(30 * time.Millisecond) // for the garbage of the one before
			times[way.name] = append(times[way.name], inParallel(b, 1, count, way.read))
		}
		ways[3], ways[4] = ways[4], ways[3]
	}
	rate := func(way string) float64 { return float64(size*count>>20) / median(times[way]).Seconds() }
	for _, way := range ways {
		b.ReportMetric(rate(way.name), way.name+"-MiB/s")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(rate("cold")/max(rate("one-request"), rate("four-ranges")), "cold/direct")
	b.ReportMetric(rate("warm")/rate("no-bucket"), "warm/no-bucket")
}
