package access_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

var soak = flag.Duration("soak", 0, "run the mixed load for this long")

const (
	soakSize    = 64 << 20
	soakSamples = 60
	// soakGrowth is how far a figure's median over the last third may be above that over the middle third.
	soakGrowth = 1.2
)

// A worker is one client of one node, with a connection to its Redis port.
type worker struct {
	t       *testing.T
	node    *testcluster.Node
	secret  string
	client  *client.Client
	redis   *line
	random  *rand.Rand
	written *atomic.Int64
}

// value starts with its key, so that a read can be checked. Its size is from 1 KiB to 1 MiB.
func (w *worker) value(key string) []byte {
	data := make([]byte, 1<<(10+w.random.IntN(11)))
	_, _ = rand.NewChaCha8([32]byte([]byte(fmt.Sprintf("%032d", w.random.Uint64())))).Read(data)
	copy(data, key+"=")
	w.written.Add(int64(len(data)))
	return data
}

func (w *worker) step(ctx context.Context) (err error) {
	key := fmt.Sprint("k", w.random.IntN(2000))
	check := func(value string) error {
		if !strings.HasPrefix(value, key+"=") {
			return fmt.Errorf("%s has the value %.60q", key, value)
		}
		return nil
	}
	switch dice := w.random.IntN(100); {
	case dice < 20:
		data := w.value(key)
		return w.client.PutObject(ctx, "redis", key, bytes.NewReader(data), int64(len(data)))
	case dice < 50:
		content, _, err := w.client.OpenObject(ctx, "redis", key, client.Linearizable)
		if err != nil {
			return err
		}
		defer content.Close()
		data, err := io.ReadAll(content)
		return errors.Join(err, check(string(data)))
	case dice < 60:
		if reply, err := w.redis.tryRedis("SET", key, string(w.value(key)), "EX", "30"); reply != "+OK" {
			return fmt.Errorf("SET: %q: %w", reply, err)
		}
	case dice < 85:
		if reply, err := w.redis.tryRedis("GET", key); reply != "$-1" {
			return errors.Join(err, check(reply))
		}
	case dice < 92:
		p, open := publication(w.t, fmt.Sprint("m", w.random.IntN(50)), w.value(key))
		_, err = w.client.Publish(ctx, p, open)
	case dice < 93:
		_, _, err = w.client.Reset(ctx, artifact.Sum(fmt.Append(nil, "m", w.random.IntN(50))), true)
	case dice < 96:
		return w.abandon("GET /v1/watch", w.secret, 0)
	case dice < 98:
		return w.abandon("PUT /cache/redis/"+key, w.secret, 1<<20)
	default:
		return w.abandon("GET /v1/codes", "wrong", 0)
	}
	return err
}

// abandon sends a request with most of its body, and goes away.
func (w *worker) abandon(line, secret string, size int) error {
	conn, err := net.Dial("tcp", w.node.Address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: node\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s",
		line, secret, size, make([]byte, size*3/4))
	return err
}

func diskUse(dir string) (size int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil { // it has been deleted since it was listed
			return nil
		}
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
		return nil
	})
	return size
}

func TestAMixedLoadHoldsMemoryDescriptorsAndDiskLevel(t *testing.T) {
	if *soak == 0 {
		t.Skip("runs on demand, as with -soak 10m -timeout 15m")
	}
	c, admin := guarded(t, 3, "--max-size", fmt.Sprint(soakSize), "--log-size", "8MiB")
	secret := issue(t, admin, "load", artifact.RoleWrite)
	var steps, written atomic.Int64
	var workers sync.WaitGroup
	defer workers.Wait()
	running, stop := context.WithCancel(t.Context())
	defer stop()
	for i, n := range slices.Repeat(c.Nodes, 2) {
		w := &worker{t, n, secret, n.Client(client.WithToken(secret)), dial(t, redisAddress(n)), rand.New(rand.NewPCG(1, uint64(i))), &written}
		w.redis.redis("AUTH", secret)
		must(t, w.redis.SetDeadline(time.Now().Add(*soak+testcluster.Patience)))
		workers.Go(func() {
			for tick := time.Tick(100 * time.Millisecond); running.Err() == nil; <-tick {
				if err := w.step(t.Context()); err != nil && !errors.Is(err, artifact.ErrNotFound) {
					t.Errorf("through %s: %v", n.ID, err)
				}
				steps.Add(1)
			}
		})
	}

	series := map[string][]int64{}
	for range soakSamples {
		time.Sleep(*soak / soakSamples)
		for _, n := range c.Nodes {
			descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", n.PID()))
			must(t, err)
			for name, value := range map[string]int64{
				"memory, KiB": memory(t, n, "RssAnon") >> 10, "descriptors": int64(len(descriptors)), "disk, KiB": diskUse(n.Dir) >> 10,
			} {
				series[n.ID+" "+name] = append(series[n.ID+" "+name], value)
			}
		}
	}
	t.Logf("%d operations wrote %d MiB", steps.Load(), written.Load()>>20)
	if written.Load() < 4*soakSize {
		t.Error("too little was written to keep eviction at work")
	}
	median := func(values []int64) int64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	for name, values := range series {
		const third = soakSamples / 3
		first, middle, last := median(values[:third]), median(values[third:2*third]), median(values[2*third:])
		t.Logf("%s: %d, %d, %d by thirds; %d at most", name, first, middle, last, slices.Max(values))
		if float64(last) > soakGrowth*float64(middle) {
			t.Errorf("%s keeps growing: %v", name, values)
		}
	}
}
