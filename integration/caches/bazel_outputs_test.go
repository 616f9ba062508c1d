//go:build clients

package caches_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// When first and second are hits, Bazel leaves first.txt in the cache until last needs it.
// In between, pause tells the test and waits for it.
const intermediateTargets = `
genrule(name = "first", srcs = ["version"], outs = ["first.txt"], cmd = "sed s/^/first-/ $< > $@")

genrule(name = "second", srcs = ["first.txt"], outs = ["second.txt"], cmd = "sed s/^/second-/ $< > $@")

genrule(name = "pause", srcs = ["second.txt"], outs = ["pause.txt"],
    cmd = "touch %[1]s/paused $@; for i in $$(seq 1200); do [ -e %[1]s/resume ] && break; sleep 0.05; done")

genrule(name = "last", srcs = ["first.txt", "pause.txt"], outs = ["last.txt"], cmd = "sed s/^/last-/ $(location first.txt) > $@")
`

// lostInputs is Bazel's exit status when an output that it left in the cache cannot be had.
const lostInputs = 39

func TestBazelWhenAnIntermediateOutputIsAtRisk(t *testing.T) {
	t.Parallel()
	const (
		limit       = 1 << 20
		retry       = "--experimental_remote_cache_eviction_retries=1"
		retryAfresh = retry + " --experimental_remote_cache_ttl=0"
		downloadAll = "--remote_download_all"
	)
	c := start(t, 1, "--max-size", fmt.Sprint(limit))
	node, w, signals := c.Nodes[0], newWorkspace(t), t.TempDir()
	w.write("BUILD", intermediateTargets, signals)
	events := map[string]func(version int){
		"a flood of uploads": func(version int) { bazelCache(t, node).flood(fmt.Sprint(version, "-"), limit) },
		"its loss": func(version int) {
			bazelCache(t, node).want(http.StatusOK, "DELETE", "cas/"+hash(fmt.Sprintf("first-%d\n", version)), "")
		},
		"the node's loss": func(int) { node.Kill() },
	}
	for version, test := range []struct {
		event, flags string
		status       int
	}{
		{"a flood of uploads", "", 0},
		{"its loss", "", lostInputs},
		{"its loss", retry, 0},
		{"its loss", retryAfresh, 0},
		{"the node's loss", retry, lostInputs},
		{"the node's loss", retryAfresh, 0},
		{"the node's loss", downloadAll, 0},
	} {
		c.StartAll()
		w.write("version", "%d\n", version)
		w.bazel(buildThrough(node, "//:second")...)
		w.bazel("clean")
		for _, name := range []string{"paused", "resume"} {
			must(t, os.RemoveAll(filepath.Join(signals, name)))
		}

		var output bytes.Buffer
		build := w.command("bazel", slices.Concat(w.startup, buildThrough(node, "//:last"), strings.Fields(test.flags))...)
		build.Stdout, build.Stderr = &output, &output
		must(t, build.Start())
		testcluster.Eventually(t, func() error { _, err := os.Stat(filepath.Join(signals, "paused")); return err })
		events[test.event](version)
		must(t, os.WriteFile(filepath.Join(signals, "resume"), nil, 0o600))
		_ = build.Wait() // the status is checked

		if status := build.ProcessState.ExitCode(); status != test.status {
			t.Errorf("after %s, with the flags %q, the status is %d, want %d:\n%s", test.event, test.flags, status, test.status, &output)
		} else if status == 0 && w.read("bazel-bin/last.txt") != fmt.Sprintf("last-first-%d\n", version) {
			t.Errorf("after %s, with the flags %q, the result is wrong", test.event, test.flags)
		}
	}
}
