//go:build linux

package native_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/bundle/bundletest"
	"github.com/artifactd/artifactd/internal/testing/capped"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

// peakMiB returns the most memory that a process has had resident.
func peakMiB(t *testing.T, pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	must(t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib int
	_, err = fmt.Sscan(rest, &kib)
	must(t, err)
	t.Logf("the daemon's memory peaked at %d MiB", kib>>10)
	return kib >> 10
}

// daemonMiB is a generous cap on what a daemon needs beside the tensors of its calls.
const daemonMiB = 256

func TestOverloadIsRefusedAndACanceledCallFreesItsWorker(t *testing.T) {
	t.Parallel()
	const admitted, calls = 4 + 64, 300
	c := testcluster.Start(t, 1, "--allow-remote", "--remote-deadline", "10m")
	testworker.New(t, c.Servers()).Do("load", bundletest.Build(t, moody))
	daemon, results := c.Client(), make(chan error, calls)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for i := range calls {
		inputs := order("hang")
		if i%30 == 29 { // too much for a socket to hold while the call waits or is refused
			inputs = order("hang" + strings.Repeat(" ", 8<<20))
		}
		go func() {
			_, err := daemon.Run(ctx, artifact.Call{Code: "moody", Inputs: inputs})
			results <- err
		}()
	}
	for i := range calls {
		want := error(artifact.Overloaded)
		if i >= calls-admitted {
			cancel()
			want = context.Canceled
		}
		if err := <-results; !errors.Is(err, want) {
			t.Fatalf("call %d: got %v, want %v", i, err, want)
		}
	}
	testcluster.Eventually(t, func() error {
		_, err := daemon.Run(t.Context(), artifact.Call{Code: "moody", Inputs: order("pid")})
		return err
	})
	if peakMiB(t, c.Nodes[0].PID()) > daemonMiB {
		t.Fail()
	}
}

// With -large, the limits are the defaults.
func TestTheLimitsOnACallsTimeAndMemory(t *testing.T) {
	t.Parallel()
	seconds, mib, flags := 5, 128, []string{"--allow-remote", "--remote-deadline", "5s", "--remote-memory", "128MiB"}
	if *capped.Large {
		seconds, mib, flags = 30, 4096, flags[:1]
	}
	c := testcluster.Start(t, 1, flags...)
	testworker.New(t, c.Servers()).Do("load", bundletest.Build(t, moody))
	daemon, url := c.Client(), c.Nodes[0].URL()+"/v1/run"
	try := func(text, want string) {
		_, err := daemon.Run(t.Context(), artifact.Call{Code: "moody", Inputs: order(text)})
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
	// declare promises a body of the given size, and sends one byte of it.
	declare := func(size int64, status int, want string) {
		rest, stall := io.Pipe()
		defer stall.Close()
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url, io.MultiReader(strings.NewReader("{"), rest))
		request.ContentLength = size
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Error(err)
			return
		}
		defer response.Body.Close()
		if text, _ := io.ReadAll(response.Body); response.StatusCode != status || !strings.Contains(string(text), want) {
			t.Errorf("a body of %d bytes: got %s %s", size, response.Status, text)
		}
	}
	var slow sync.WaitGroup
	slow.Go(func() { try(fmt.Sprint("nap ", seconds-3), "") })
	slow.Go(func() { try("hang", fmt.Sprintf("deadline of %ds", seconds)) })
	slow.Go(func() { declare(1<<20, http.StatusBadRequest, "did not arrive within") })
	try(fmt.Sprint("hog ", 2*mib), "over the memory limit")
	try(fmt.Sprint("hold ", mib-64), "")
	declare(1<<50, http.StatusRequestEntityTooLarge, "--remote-memory")
	slow.Wait()
	largest := artifact.NewTensor(artifact.Uint8, []int64{int64(mib-1) << 20}, make([]byte, (mib-1)<<20))
	_, err := daemon.Run(t.Context(), artifact.Call{Code: "moody", Inputs: []artifact.Tensor{largest}})
	must(t, err)
	if peakMiB(t, c.Nodes[0].PID()) > daemonMiB+mib {
		t.Fail()
	}
}
