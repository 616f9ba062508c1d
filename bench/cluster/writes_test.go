// Package cluster_test measures a cluster of real processes. See docs/design/benchmarks.md.
//
//	go test ./bench/cluster -run '^$' -bench . -benchtime 1x -timeout 30m
package cluster_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/binary"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

const (
	namespace = "bench"
	valueSize = 4 << 10
	turns     = 3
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
	for word := range slices.Chunk(value, 8) { // crypto/rand would take time from both systems
		binary.LittleEndian.PutUint64(word, mathrand.Uint64())
	}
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

// A system is three nodes of artifactd or of etcd.
type system struct {
	pids   []int
	leader func(*testing.B) int
	put    func(ctx context.Context, node int, key string, value []byte) error
}

// cpu returns the time that the nodes and the clients have run for.
func (s system) cpu(b *testing.B) (seconds float64) {
	for _, pid := range append([]int{os.Getpid()}, s.pids...) {
		process, err := procfs.NewProc(pid)
		testcluster.Must(b, err)
		stat, err := process.Stat()
		testcluster.Must(b, err)
		seconds += stat.CPUTime()
	}
	return seconds
}

// keys are the files of a certificate for loopback that is its own authority, and which every node uses.
type keys struct {
	certificate, key string
	trust            *x509.CertPool
}

func newKeys(b *testing.B) *keys {
	server := httptest.NewTLSServer(nil) // only for its certificate
	defer server.Close()
	dir := b.TempDir()
	k := &keys{certificate: filepath.Join(dir, "node.crt"), key: filepath.Join(dir, "node.key"), trust: x509.NewCertPool()}
	k.trust.AddCert(server.Certificate())
	private, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	testcluster.Must(b, errors.Join(err,
		os.WriteFile(k.certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600),
		os.WriteFile(k.key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600)))
	return k
}

// startOurs runs three nodes. With tokens, the clients hold one that may only write. keys may be nil, for no TLS.
func startOurs(b *testing.B, tokens bool, keys *keys) system {
	c, scheme := testcluster.New(b), "http://"
	options := []client.Option{client.WithPatience(testcluster.Patience)}
	if tokens {
		secret := rand.Text()
		c.Flags, options = append(c.Flags, "--token", secret), append(options, client.WithToken(secret))
	}
	if keys != nil {
		c.Flags = append(c.Flags, "--tls-ca", keys.certificate, "--tls-cert", keys.certificate, "--tls-key", keys.key)
		scheme, options = "https://", append(options, client.WithAuthorities(keys.trust))
	}
	connect := func(n *testcluster.Node) *client.Client {
		one, err := client.New([]string{scheme + n.Address}, options...)
		testcluster.Must(b, err)
		return one
	}
	var s system
	c.Plan(3)
	for _, n := range c.Nodes {
		n.Start()
		s.pids = append(s.pids, n.PID())
	}
	admin := connect(c.Nodes[0])
	s.leader = func(b *testing.B) (leader int) {
		testcluster.Eventually(b, func() error {
			status, err := admin.Status(b.Context())
			leader = slices.IndexFunc(c.Nodes, func(n *testcluster.Node) bool { return n.ID == status.Leader })
			if leader < 0 {
				return cmp.Or(err, errors.New("there is no leader"))
			}
			return nil
		})
		return leader
	}
	s.leader(b)
	if tokens {
		secret, _, err := admin.CreateToken(b.Context(), artifact.Grant{Name: "writer", Roles: []artifact.Role{artifact.RoleWrite}}, 0)
		testcluster.Must(b, err)
		options = append(options, client.WithToken(secret))
	}
	nodes := []*client.Client{connect(c.Nodes[0]), connect(c.Nodes[1]), connect(c.Nodes[2])}
	s.put = func(ctx context.Context, node int, key string, value []byte) error {
		return put(ctx, nodes[node], key, value)
	}
	return s
}

// A load is a number of clients, and the node that each writes to.
type load struct {
	clients int
	to      string
	offset  func(client int) int // from the leader
	turn    time.Duration
}

// A busy turn spans several flushes of each system's database, so that its rate includes their cost.
const busyTurn = 3 * time.Second

var spread = load{64, "all", func(client int) int { return client }, busyTurn}

// compare gives the systems turns under a load. It reports their medians, and returns those of their rates.
func (l load) compare(b *testing.B, systems map[string]system) map[string]float64 {
	rates, costs := map[string][]float64{}, map[string][]float64{}
	for range turns {
		for _, name := range slices.Sorted(maps.Keys(systems)) {
			s := systems[name]
			leader, before := s.leader(b), s.cpu(b)
			perSecond := rate(b, l.clients, l.turn, func(i int, key string, value []byte) error {
				return s.put(b.Context(), (leader+l.offset(i))%3, key, value)
			})
			rates[name] = append(rates[name], perSecond)
			costs[name] = append(costs[name], (s.cpu(b)-before)/(perSecond*l.turn.Seconds()))
		}
	}
	b.ReportMetric(0, "ns/op")
	medians := map[string]float64{}
	for name := range systems {
		medians[name] = median(rates[name])
		b.ReportMetric(medians[name], name+"-writes/s")
		b.ReportMetric(median(costs[name])*1e6, name+"-cpu-µs/write")
	}
	return medians
}

// BenchmarkWrites compares the two systems at 4 KiB writes.
func BenchmarkWrites(b *testing.B) {
	for _, l := range []load{
		{1, "leader", func(int) int { return 0 }, time.Second},
		{64, "leader", func(int) int { return 0 }, busyTurn},
		{1, "follower", func(int) int { return 1 }, time.Second},
		spread,
	} {
		b.Run(fmt.Sprintf("clients=%d/to=%s", l.clients, l.to), func(b *testing.B) {
			rates := l.compare(b, map[string]system{"artifactd": startOurs(b, false, nil), "etcd": startEtcd(b, nil)})
			b.ReportMetric(rates["artifactd"]/rates["etcd"], "ratio")
		})
	}
}

// BenchmarkSecurity measures what tokens and TLS cost, with 64 clients spread over the nodes.
func BenchmarkSecurity(b *testing.B) {
	keys := newKeys(b)
	b.Run("artifactd", func(b *testing.B) {
		spread.compare(b, map[string]system{"open": startOurs(b, false, nil), "tokens": startOurs(b, true, nil), "tokens+tls": startOurs(b, true, keys)})
	})
	b.Run("etcd", func(b *testing.B) {
		spread.compare(b, map[string]system{"open": startEtcd(b, nil), "tls": startEtcd(b, keys)})
	})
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
