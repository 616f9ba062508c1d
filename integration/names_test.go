package integration_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/compiler"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
	"github.com/artifactd/artifactd/internal/worker/cache"
	"github.com/artifactd/artifactd/internal/worker/onnxbackend"
	"github.com/artifactd/artifactd/precompile"
)

// factorOf runs a multiplier on a new machine that has no compiler, and returns its factor.
func factorOf(t *testing.T, servers, name string) float32 {
	t.Helper()
	one := artifact.NewTensor(artifact.Float32, []int64{1, 1}, []float32{1})
	outputs := testworker.New(t, servers, testworker.NoCC).StartRun([]artifact.Tensor{one}, name, "--run-only").Outputs()
	return artifact.Values[float32](outputs[0])[0]
}

func TestRollbacksThroughAnyNodeTakeOneStepEach(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	admin := testworker.New(t, c.Servers())
	var newest struct{ Code artifact.Digest }
	for _, factor := range []float32{2, 3, 4, 5} {
		testcluster.Must(t, json.Unmarshal([]byte(admin.Do("load", multiplier(t, factor), "--name", "m", "--shape", "x=1x1", "--json")), &newest))
	}
	rollBackOnEachNode := func(args ...string) (statuses []int) {
		var processes []*testworker.Process
		for _, n := range c.Nodes {
			processes = append(processes, testworker.New(t, n.URL()).Start(append([]string{"rollback", "m"}, args...)...))
		}
		for _, p := range processes {
			statuses = append(statuses, p.Status())
		}
		return slices.Sorted(slices.Values(statuses))
	}
	if got := fmt.Sprint(rollBackOnEachNode("--from", newest.Code.String()), factorOf(t, c.Servers(), "m")); got != "[0 1 1] 4" {
		t.Errorf("three rollbacks from the newest code gave the statuses and the factor %s", got)
	}
	if got := fmt.Sprint(rollBackOnEachNode(), factorOf(t, c.Servers(), "m")); got != "[0 0 1] 2" {
		t.Errorf("three rollbacks, with two codes left, gave the statuses and the factor %s", got)
	}
	admin.Do("tag", newest.Code.Short(), "m")
	admin.Do("verify")
	c.Leader().Kill()
	admin.Do("rm", "m")
	admin.Do("rollback", "m")
	if got := factorOf(t, c.Servers(), "m"); got != 2 {
		t.Errorf("the factor is %v after the newest code was removed", got)
	}
	audit := admin.Do("audit")
	for action, want := range map[string]int{" tag ": 1, " rollback ": 4, " remove-code ": 1} {
		if strings.Count(audit, action) != want {
			t.Errorf("want %d of %q in the audit log:\n%s", want, action, audit)
		}
	}
}

// projection is a model with 256 KiB of weights, which the store keeps in files.
func projection(t *testing.T) string {
	m := onnxtest.New()
	return m.Output(m.Op("MatMul", m.Input("x", artifact.Float32, "batch", 256), m.Const(wave(256, 256))), artifact.Float32).Save(t)
}

func TestAWorkerStopsUsingARemovedCodeAndDoesNotBringItBack(t *testing.T) {
	t.Parallel()
	c, dir, rt := testcluster.Start(t, 1), t.TempDir(), exec.NewRuntime(1)
	defer rt.Close()
	admin, store := testworker.New(t, c.Servers()), c.Client()
	admin.Do("load", projection(t), "--name", "m", "--shape", "batch=1")
	admin.Do("pull", "m", "--source", "--cache", dir)
	backend := onnxbackend.New(cache.New(dir, 0), compiler.DefaultOptLevel, func(string, int64, int64) {})
	d := precompile.New(precompile.Config{Store: store, CacheDir: dir, Runtime: rt, Compiler: backend})
	defer d.Close()
	f, err := d.Open(t.Context(), "m")
	testcluster.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	watcher.Go(func() { _ = d.Watch(ctx, store, nil) })
	_, err = f.Run(ctx, waves(1, 256), precompile.RunOptions{})
	testcluster.Must(t, err)
	blobs := filepath.Join(c.Nodes[0].Dir, "blobs")
	testcluster.Eventually(t, func() error {
		if len(filesIn(t, blobs)) == 0 {
			return errors.New("the node has no blob file")
		}
		return nil
	})

	admin.Do("rm", "m")
	testcluster.Eventually(t, func() error {
		if _, err := f.Run(ctx, waves(1, 256), precompile.RunOptions{}); !errors.Is(err, artifact.NotFound) {
			return fmt.Errorf("a run gives %v", err) //nolint:errorlint // it may be nil
		}
		return nil
	})
	admin.Do("gc")
	status, err := store.Status(ctx)
	testcluster.Must(t, err)
	if files := filesIn(t, blobs); status.Usage != (artifact.Usage{}) || len(files) > 0 {
		t.Errorf("the store still has %+v, and the files %q", status.Usage, files)
	}
}

func filesIn(t *testing.T, dir string) (files []string) {
	testcluster.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, path)
		}
		return err
	}))
	return files
}

func TestACopyOfAPulledCacheServesAnyCPUWithNoDownloadAndNoServer(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 1)
	node, err := url.Parse(c.Servers())
	testcluster.Must(t, err)
	var downloads atomic.Int64
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/v1/blobs") {
			downloads.Add(1)
		}
		httputil.NewSingleHostReverseProxy(node).ServeHTTP(w, r)
	}))
	defer proxy.Close()
	builder, built, image := testworker.New(t, proxy.URL), t.TempDir(), t.TempDir()
	builder.Do("load", projection(t), "--name", "m", "--shape", "batch=1", "--target", "host", "--target", "portable")
	builder.Do("pull", "m", "--cache", built)
	if downloads.Swap(0) == 0 {
		t.Fatal("the proxy saw no download")
	}
	testcluster.Must(t, os.CopyFS(image, os.DirFS(built))) // with new inodes and times
	setModes := func(mode fs.FileMode) {
		testcluster.Must(t, filepath.WalkDir(image, func(path string, _ fs.DirEntry, _ error) error { return os.Chmod(path, mode) }))
	}
	setModes(0o555)
	defer setModes(0o755)

	run := func(cpu string, args ...string) {
		t.Helper()
		w := testworker.New(t, proxy.URL, testworker.NoCC, "ARTIFACT_CACHE="+image, "GODEBUG="+cpu)
		if report := w.StartRun(waves(1, 256), append(args, "m")...).Report(); report.Source != "precompiled" || downloads.Load() > 0 {
			t.Errorf("with %q the run was %s, after %d downloads", cpu, report.Source, downloads.Load())
		}
	}
	run("")
	run("cpu.all=off")
	proxy.Close()
	run("", "--allow-stale")
}
