// Package folders_test compares the restore of a shared folder with `curl | tar x`.
//
//	go test ./bench/folders -bench . -benchtime 3x [-files 20000 -mib 2048]
package folders_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

var (
	fileCount = flag.Int("files", 20_000, "files in the folder")
	totalMiB  = flag.Int("mib", 2048, "their size together")
)

// fill writes files that do not compress, ten to a directory. As in a compiler's cache, one in ten holds most of the bytes.
func fill(b *testing.B, dir string) {
	noise, mean := rand.NewChaCha8([32]byte{}), *totalMiB<<20 / *fileCount
	for i := range *fileCount {
		path := filepath.Join(dir, fmt.Sprintf("%02x/%06d/kernel%d", i/10%256, i/10, i%10))
		data := make([]byte, mean/5)
		if i%10 == 0 {
			data = make([]byte, 10*mean-9*len(data))
		}
		_, _ = noise.Read(data)
		testcluster.Must(b, os.MkdirAll(filepath.Dir(path), 0o755))
		testcluster.Must(b, os.WriteFile(path, data, 0o644))
	}
}

func shell(b *testing.B, script string, args ...string) *os.ProcessState {
	command := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	if output, err := command.CombinedOutput(); err != nil {
		b.Fatalf("%s: %v\n%.2000s", script, err, output)
	}
	return command.ProcessState
}

// A series holds the seconds of each round. CPU time is the worker's, without the node's.
type series struct{ wall, cpu []float64 }

// measure has restore fill an empty folder, and checks the result.
func (s *series) measure(b *testing.B, original string, restore func(dir string) *os.ProcessState) {
	dir := b.TempDir()
	syscall.Sync()
	began := time.Now()
	state := restore(dir)
	s.wall = append(s.wall, time.Since(began).Seconds())
	s.cpu = append(s.cpu, (state.UserTime() + state.SystemTime()).Seconds())
	shell(b, `diff -rq "$1" "$2"; rm -r "$2"`, original, dir)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// BenchmarkRestore times all of `wrap --share NAME=DIR -- true` on a new worker, and the same files as one tar from the same node.
func BenchmarkRestore(b *testing.B) {
	if _, err := exec.LookPath("curl"); err != nil {
		b.Skip("needs curl")
	}
	node, scratch := testcluster.Start(b, 1).Nodes[0], b.TempDir()
	built, original, url := filepath.Join(scratch, "built"), filepath.Join(scratch, "original"), node.URL()+"/cache/bench/folder.tar"
	fill(b, built)
	shell(b, `tar c -C "$1" . | curl -fsS -T - "$2"`, built, url)
	builder := testworker.New(b, node.URL())
	began := time.Now()
	builder.Do("wrap", "--share", "bench="+original, "--", "sh", "-c", `mv "$0"/* "$1"`, built, original)
	publish := time.Since(began)

	var ours, peer series
	for b.Loop() {
		peer.measure(b, original, func(dir string) *os.ProcessState { return shell(b, `curl -fsS "$1" | tar x -C "$2"`, url, dir) })
		ours.measure(b, original, func(dir string) *os.ProcessState {
			p := testworker.New(b, node.URL()).Start("wrap", "--share", "bench="+dir, "--", "true")
			p.Expect(0, "")
			return p.ProcessState
		})
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(publish.Seconds(), "publish-s")
	b.ReportMetric(median(ours.wall), "restore-s")
	b.ReportMetric(median(peer.wall), "tar-s")
	b.ReportMetric(median(ours.wall)/median(peer.wall), "restore/tar")
	b.ReportMetric(median(ours.cpu), "restore-cpu-s")
	b.ReportMetric(median(peer.cpu), "tar-cpu-s")
}

// BenchmarkIdle gives the share of a core that wrap uses while a server leaves its folder alone. It needs Linux.
func BenchmarkIdle(b *testing.B) {
	const period = 40 * time.Second
	dir := b.TempDir()
	fill(b, dir)
	p := testworker.New(b, "", "ARTIFACT_WAIT=0").Start("wrap", "--share", "bench="+dir, "--", "sh", "-c", "echo started >&2; exec sleep 120")
	testcluster.Eventually(b, func() error {
		if !strings.Contains(p.Log(), "started") {
			return errors.New("the job has not started")
		}
		return nil
	})
	process, err := procfs.NewProc(p.Process.Pid)
	testcluster.Must(b, err)
	used := func() float64 {
		stat, err := process.Stat()
		testcluster.Must(b, err)
		return stat.CPUTime()
	}
	before := used()
	time.Sleep(period)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*(used()-before)/period.Seconds(), "%-of-a-core")
	testcluster.Must(b, p.Process.Signal(syscall.SIGTERM))
	p.Status()
}
