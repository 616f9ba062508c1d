package cluster_test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/store"
)

var (
	scaleObjects = flag.String("scale.objects", "100000,1000000", "run BenchmarkScale with each of these `COUNTS` of objects")
	scaleDir     = flag.String("scale.dir", "", "keep the files of BenchmarkScale in `DIR`, so that its steps can be run one at a time")
)

// smallValue is the size of BenchmarkScale's values. With a larger one it would measure the disk, not the index.
const smallValue = 64

// BenchmarkScale measures one node that holds many small objects. Each step needs
// the files of "fill", and "restore" those of "backup".
func BenchmarkScale(b *testing.B) {
	for count := range strings.SplitSeq(*scaleObjects, ",") {
		objects, err := strconv.ParseInt(count, 10, 64)
		testcluster.Must(b, err)
		b.Run("objects="+count, func(b *testing.B) {
			dir := filepath.Join(*scaleDir, count)
			if *scaleDir == "" {
				dir = b.TempDir()
			}
			for _, step := range []struct {
				name string
				run  func(*scale)
			}{
				{"fill", (*scale).fill},
				{"verify", (*scale).verify},
				{"du", (*scale).du},
				{"backup", (*scale).backup},
				{"restore", (*scale).restore},
				{"save-index", (*scale).saveIndex},
				{"join", (*scale).join},
				{"serve", (*scale).serve},
				{"gc", (*scale).collect},
				{"cold", (*scale).cold},
			} {
				b.Run(step.name, func(b *testing.B) {
					s := &scale{B: b, objects: objects, backupPath: filepath.Join(dir, "backup"), cluster: testcluster.New(b, "--scrub-interval", "0")}
					s.node = s.cluster.Add()
					s.node.Dir = filepath.Join(dir, "node")
					s.warm()
					step.run(s)
					if s.node.Running() {
						s.node.Stop()
					}
					b.ReportMetric(0, "ns/op")
				})
			}
		})
	}
}

// A scale is one step of BenchmarkScale. Its node is stopped at first.
type scale struct {
	*testing.B
	objects    int64
	backupPath string
	cluster    *testcluster.Cluster
	node       *testcluster.Node
}

// key returns the key of object i. Keys are spread as hashes are, but ascend, which lets fill write each page of them once.
func (s *scale) key(i int64) string {
	return fmt.Sprintf("%08x", i*(math.MaxUint32/s.objects)) + artifact.Sum(fmt.Append(nil, i)).String()[8:]
}

// fill writes to the store directly, which takes a fraction of the time. Recovery
// then brings the node's log into line. If it is interrupted, the next run goes on.
func (s *scale) fill() {
	if !disk.Exists(s.node.Dir) {
		s.cluster.StartAll()
		testcluster.Must(s, put(s.Context(), s.node.Client(), s.key(0), sample.Bytes(s.key(0), smallValue)))
		s.node.Stop()
	}
	opened, err := store.Open(s.node.Dir, store.Options{HasLog: true})
	testcluster.Must(s, err)
	status, err := opened.Status()
	testcluster.Must(s, err)
	batch := max(s.objects/50, 1)
	for first := status.Usage.Objects; first < s.objects; first += batch {
		testcluster.Must(s, s.putAll(opened, first, min(first+batch, s.objects)))
	}
	testcluster.Must(s, opened.Close())
	if output, err := s.node.Offline("recover"); err != nil {
		s.Fatal(err, output)
	}
	s.reportSize(s.database(), "database-MiB")
}

// putAll adds objects in one transaction, and drops their events, as a node would after five minutes.
func (s *scale) putAll(to storeapi.Store, first, end int64) error {
	changes := make([]storeapi.Change, end-first+1)
	now := time.Now().Add(time.Duration(first) * time.Second)
	for i := range changes {
		value := sample.Bytes(s.key(first+int64(i)), smallValue)
		changes[i] = storeapi.Change{Index: to.Index() + 1 + uint64(i), Time: now}
		changes[i].Payload.Inline = []storeapi.Inline{{Blob: artifact.BlobOf(value), Stored: value}}
	}
	last := &changes[len(changes)-1]
	*last = storeapi.Change{Index: last.Index, Time: now.Add(6 * time.Minute)}
	_, err := to.ApplyAll(changes, func(i int, tx storeapi.Tx) (any, error) {
		if i < len(changes)-1 {
			return nil, tx.PutObject(storeapi.ObjectKey{Namespace: namespace, Key: s.key(first + int64(i))}, changes[i].Payload.Inline[0].Blob)
		}
		for tx.Prunable(last.Time) {
			tx.Prune()
		}
		return nil, nil
	})
	return errors.Join(err, to.Flush())
}

func (s *scale) database() string { return filepath.Join(s.node.Dir, storeapi.DatabaseFile) }

// warm reads the database, if there is one, into the page cache.
func (s *scale) warm() {
	if disk.Exists(s.database()) {
		testcluster.Must(s, exec.CommandContext(s.Context(), "dd", "if="+s.database(), "of="+os.DevNull, "bs=1M").Run())
	}
}

// settle starts the node, and waits for the end of its search for missing files.
func (s *scale) settle() {
	s.cluster.StartAll()
	for before := -time.Second; s.nodeCPU()-before > 20*time.Millisecond; time.Sleep(200 * time.Millisecond) {
		before = s.nodeCPU()
	}
}

// nodeCPU returns the processor time that the running nodes have used. It needs Linux.
func (s *scale) nodeCPU() (total time.Duration) {
	const userField, systemField, tick = 11, 12, 10 * time.Millisecond // after the command's name
	for _, n := range s.cluster.Nodes {
		if !n.Running() {
			continue
		}
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", n.PID()))
		testcluster.Must(s, err)
		_, rest, _ := strings.Cut(string(stat), ") ")
		for _, field := range strings.Fields(rest)[userField : systemField+1] {
			ticks, err := strconv.Atoi(field)
			testcluster.Must(s, err)
			total += time.Duration(ticks) * tick
		}
	}
	return total
}

// measure reports the time that work takes, and what it costs the nodes. Work returns its own processor time.
func (s *scale) measure(prefix string, work func() time.Duration) {
	peak, cpu, start := watchMemory(s.B, s.cluster.Nodes...), s.nodeCPU(), time.Now()
	own := work()
	s.ReportMetric(time.Since(start).Seconds(), prefix+"s")
	s.ReportMetric((s.nodeCPU() - cpu + own).Seconds(), prefix+"cpu-s")
	s.ReportMetric(peak(), prefix+"anonymous-MiB")
}

// command measures a run of artifactctl.
func (s *scale) command(prefix string, args ...string) {
	command := exec.CommandContext(s.Context(), testcluster.Binary(s, "artifactctl"), append(args, "--server", s.node.URL())...)
	command.Env = []string{"HOME=" + s.TempDir()}
	s.measure(prefix, func() time.Duration {
		if output, err := command.CombinedOutput(); err != nil {
			s.Fatalf("%v: %s", err, output)
		}
		return command.ProcessState.UserTime() + command.ProcessState.SystemTime()
	})
}

func (s *scale) reportSize(path, unit string) {
	info, err := os.Stat(path)
	testcluster.Must(s, err)
	s.ReportMetric(float64(info.Size())/(1<<20), unit)
}

func (s *scale) verify() {
	s.settle()
	s.command("", "verify")
}

func (s *scale) du() {
	s.settle()
	s.command("", "du")
}

func (s *scale) backup() {
	s.settle()
	s.command("", "backup", s.backupPath)
	s.reportSize(s.backupPath, "backup-MiB")
}

func (s *scale) restore() {
	s.node.Dir = s.TempDir()
	s.settle()
	s.command("", "restore", s.backupPath)
	s.lookUp(s.node.Client(), 100)
	s.node.Stop()
	s.reportSize(s.database(), "database-MiB")
}

// saveIndex times the copy that a cluster makes for its bucket, without the upload.
func (s *scale) saveIndex() {
	opened, err := store.Open(s.node.Dir, store.Options{ReadOnly: true})
	testcluster.Must(s, err)
	defer opened.Close()
	file, err := os.Create(filepath.Join(s.TempDir(), "index"))
	testcluster.Must(s, err)
	defer file.Close()
	start := time.Now()
	_, err = opened.SaveIndex(file)
	testcluster.Must(s, err)
	s.ReportMetric(time.Since(start).Seconds(), "s")
	s.reportSize(file.Name(), "index-MiB")
}

// join times a new node, which is sent a snapshot, from its start until it is ready.
func (s *scale) join() {
	s.settle()
	added := s.cluster.Add("--replica", "--join", s.node.Advertise)
	added.Start()
	s.measure("", func() time.Duration {
		for added.Ready() != nil && added.Running() {
			time.Sleep(20 * time.Millisecond)
		}
		return 0
	})
	s.lookUp(added.Client(), 100)
	testcluster.Must(s, s.node.Client().RemoveNode(s.Context(), added.ID, true))
}

// cold takes the database out of the page cache, to show what happens once it no longer fits there.
func (s *scale) cold() {
	evict := exec.CommandContext(s.Context(), "dd", "if="+s.database(), "iflag=nocache", "count=0")
	testcluster.Must(s, evict.Run())
	start := time.Now()
	s.cluster.StartAll()
	s.ReportMetric(milliseconds(time.Since(start)), "restart-ms")
	s.ReportMetric(float64(s.lookUp(s.node.Client(), 500).Microseconds()), "look-up-µs")
	s.ReportMetric(s.writeRate(), "writes/s")
}

func (s *scale) writeRate() float64 {
	to := s.node.Client()
	return rate(s.B, 64, 4*time.Second, func(_ int, key string, value []byte) error {
		return put(s.Context(), to, key, value[:smallValue])
	})
}

func (s *scale) serve() {
	restart := func() float64 {
		start := time.Now()
		s.cluster.StartAll()
		return milliseconds(time.Since(start))
	}
	s.ReportMetric(restart(), "restart-ms")
	s.settle()
	s.ReportMetric(s.nodeCPU().Seconds(), "restart-cpu-s")
	s.ReportMetric(float64(s.lookUp(s.node.Client(), 10_000).Microseconds()), "look-up-µs")
	s.ReportMetric(anonymous(s.B, s.node), "reading-anonymous-MiB")

	peak := watchMemory(s.B, s.node)
	s.ReportMetric(s.writeRate(), "writes/s")
	s.ReportMetric(peak(), "writing-anonymous-MiB")
	s.node.Kill()
	s.ReportMetric(restart(), "crash-restart-ms")
}

func (s *scale) collect() {
	s.settle()
	s.command("", "gc")
	s.command("compact-", "gc", "--compact")
	s.reportSize(s.database(), "database-MiB")
}

// lookUp returns the median time of a GET of a random object.
func (s *scale) lookUp(from *client.Client, count int) time.Duration {
	times := make([]time.Duration, count)
	for i := range times {
		key, start := s.key(rand.N(s.objects)), time.Now()
		r, _, err := from.OpenObject(s.Context(), namespace, key, client.Local)
		if err == nil {
			_, err = io.Copy(io.Discard, r)
			_ = r.Close()
		}
		testcluster.Must(s, err)
		times[i] = time.Since(start)
	}
	return median(times)
}
