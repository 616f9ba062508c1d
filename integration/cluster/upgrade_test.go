package cluster_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

// releasedCommit is the last release, which speaks cluster version 1.
const releasedCommit = "9c9b7026a789f336e771f3364348a3fbbee546e6"

// buildReleased builds the release's commands from git history, once for a checkout, and returns their folder.
var buildReleased = sync.OnceValues(func() (string, error) {
	dir, err := filepath.Abs("../../bin/released-" + releasedCommit)
	if _, missing := os.Stat(dir); err != nil || missing == nil {
		return dir, err
	}
	source, err := os.MkdirTemp("", "artifactd-released")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(source)
	archive, built := filepath.Join(source, "source.tar"), fmt.Sprint(dir, "-", os.Getpid())
	for _, args := range [][]string{
		{"git", "-C", "../..", "archive", "--output", archive, releasedCommit},
		{"tar", "-C", source, "-xf", archive},
		{"go", "-C", source, "build", "-buildvcs=false", "-o", built + "/", "./cmd/artifactd", "./cmd/artifactctl"},
	} {
		if output, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%v: %w\n%s", args, err, output)
		}
	}
	return dir, os.Rename(built, dir)
})

func released(t *testing.T, name string) string {
	t.Helper()
	if err := exec.Command("git", "cat-file", "-e", releasedCommit+"^{commit}").Run(); err != nil {
		reason := "the released commit " + releasedCommit + " is not in this checkout's git history"
		if os.Getenv("CI") == "true" {
			t.Fatal(reason)
		}
		t.Skip(reason)
	}
	dir, err := buildReleased()
	must(t, err)
	return filepath.Join(dir, name)
}

// useReleased makes a stopped node run the release instead of this build.
func useReleased(t *testing.T, n *testcluster.Node) {
	n.Wrapper = []string{"sh", "-c", `shift; exec "$0" "$@"`, released(t, "artifactd")}
}

// A cli is an artifactctl of some release, with a cache of its own.
type cli struct{ binary, cache, path string }

func newCLI(t *testing.T, binary string) cli { return cli{binary, t.TempDir(), os.Getenv("PATH")} }

func (c cli) try(args ...string) (string, error) {
	command := exec.Command(c.binary, args...)
	command.Env = []string{"ARTIFACT_CACHE=" + c.cache, "PATH=" + c.path}
	var messages strings.Builder
	command.Stderr = &messages
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s %v: %w: %s%s", c.binary, args, err, &messages, output)
	}
	return string(output), err
}

func (c cli) do(t *testing.T, n *testcluster.Node, args ...string) string {
	t.Helper()
	output, err := c.try(append(args, "--server", n.URL())...)
	must(t, err)
	return output
}

// shipModel compiles a model with one artifactctl on one node, and runs it with another, which has no compiler, on another.
func shipModel(t *testing.T, loader, runner cli, to, from *testcluster.Node) {
	t.Helper()
	loader.do(t, to, "load", "../../examples/digits/digits.onnx", "--shape", "batch=1", "--depends", "toolkit")
	out := t.TempDir()
	cli{runner.binary, t.TempDir(), ""}.do(t, from, "run", "digits", "--run-only", "--input", "../../examples/digits/seven.npy", "--output", out)
	scores := artifact.Values[float32](testworker.ReadTensor(t, filepath.Join(out, "output_0.npy")))
	if slices.Index(scores, slices.Max(scores)) != 7 {
		t.Fatalf("got the scores %v, want a seven", scores)
	}
}

// writeUntilStopped stores objects through all the nodes. stop returns those that were acknowledged.
func writeUntilStopped(t *testing.T, to *client.Client) (stop func() map[string][]byte) {
	objects := map[string][]byte{}
	ctx, cancel := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			key := fmt.Sprint("during/", i)
			data := sample.Bytes(key, []int{small, 0, 100, 300 << 10}[i%4])
			if err := to.PutObject(ctx, namespace, key, bytes.NewReader(data), int64(len(data))); err == nil {
				objects[key] = data
			} else if ctx.Err() == nil {
				t.Errorf("a write failed during the upgrade: %v", err)
			}
			time.Sleep(100 * time.Millisecond)
		}
	})
	stop = func() map[string][]byte {
		cancel()
		writer.Wait()
		return objects
	}
	t.Cleanup(func() { stop() })
	return stop
}

func wantVersion(t *testing.T, n *testcluster.Node, want storeapi.Version) {
	t.Helper()
	from := n.Client()
	testcluster.Eventually(t, func() error {
		if got := max(status(t, from).Version, 1); got != int(want) {
			return fmt.Errorf("node %s has the cluster at version %d, want %d", n.ID, got, want)
		}
		return nil
	})
}

func TestARollingUpgradeFromTheRelease(t *testing.T) {
	t.Parallel()
	old, current := newCLI(t, released(t, "artifactctl")), newCLI(t, testcluster.Binary(t, "artifactctl"))
	c := testcluster.New(t, "--log-size", "256KiB") // so that snapshots pass between the releases too
	c.Plan(3)
	for _, n := range c.Nodes {
		useReleased(t, n)
	}
	c.StartAll()
	all, stored := c.Client(), new(content)
	stopWriting := writeUntilStopped(t, all)
	keyFile := filepath.Join(t.TempDir(), "key")
	current.do(t, c.Nodes[0], "key", "create", keyFile)

	first, last := c.Nodes[0], c.Nodes[2] // of different releases, between the first stage and the last
	for stage := range len(c.Nodes) + 1 {
		if stage > 0 {
			n := c.Nodes[stage-1]
			n.Stop()
			n.Wrapper = nil
			stored.fill(t, all, fmt.Sprint("away", stage), 100)
			c.StartAll()
		}
		// Each release leads, loads, runs and undoes, at each stage.
		for _, turn := range []struct {
			loader, runner cli
			to, from       *testcluster.Node
		}{{old, current, first, last}, {current, old, last, first}} {
			must(t, all.TransferLeadership(t.Context(), turn.from.ID))
			shipModel(t, turn.loader, turn.runner, turn.to, turn.from)
			turn.runner.do(t, turn.from, "strategy", "digits", "default")
			turn.runner.do(t, turn.from, "invalidate", "toolkit")
			turn.loader.do(t, turn.to, "run", "digits", "--input", "../../examples/digits/seven.npy") // takes a lease, and compiles
			turn.loader.do(t, turn.from, "reset", "digits", "--all")
			turn.loader.do(t, turn.from, "gc")
			turn.runner.do(t, turn.to, "status")
		}
		if stage < len(c.Nodes) {
			wantVersion(t, first, storeapi.Version1)
		}
		if stage == 1 { // the first node knows these commands, and the others would stop on them
			for _, args := range [][]string{{"tag", "digits", "prod"}, {"untag", "digits"}, {"rollback", "digits"}, {"rm", "digits"}} {
				if _, err := current.try(append(args, "--server", first.URL())...); err == nil || !strings.Contains(err.Error(), "cluster version 2") {
					t.Errorf("%v in a mixed cluster: %v", args, err)
				}
			}
			for n, want := range map[*testcluster.Node]string{first: "cluster version 2", last: "earlier release"} { // which would drop the signatures
				for _, args := range [][]string{{"load", "../../examples/digits/digits.onnx", "--shape", "batch=1"}, {"sign", "digits"}} {
					if _, err := current.try(append(args, "--sign-key", keyFile, "--server", n.URL())...); err == nil || !strings.Contains(err.Error(), want) {
						t.Errorf("%v with a key on node %s of a mixed cluster: %v", args, n.ID, err)
					}
				}
			}
			current.do(t, first, "history", "digits")
			if _, err := current.try("history", "digits", "--server", c.Nodes[2].URL()); err == nil || !strings.Contains(err.Error(), "earlier release") {
				t.Errorf("history from a released node: %v", err)
			}
		}
		verify(t, all)
	}
	for _, n := range c.Nodes {
		wantVersion(t, n, storeapi.Latest)
	}
	for key, data := range stopWriting() {
		stored.objects[key] = data
	}
	stored.check(t, last)
	current.do(t, last, "tag", "digits", "prod")
	if text := current.do(t, first, "history", "digits"); !strings.Contains(text, "current") {
		t.Errorf("a name from before the upgrade has the history:\n%s", text)
	}
	// The release runs a signed entry, and loads a signed bundle.
	bundle := filepath.Join(t.TempDir(), "digits.zip")
	current.do(t, first, "load", "../../examples/digits/digits.onnx", "--shape", "batch=1", "--sign-key", keyFile)
	old.do(t, last, "run", "digits", "--run-only", "--input", "../../examples/digits/seven.npy")
	current.do(t, first, "export", "digits", "--output", bundle)
	old.do(t, last, "load", bundle)
	current.do(t, first, "rm", "prod")
	verify(t, all)
	if text := current.do(t, first, "status"); !strings.Contains(strings.Join(strings.Fields(text), " "), fmt.Sprint(" version ", storeapi.Latest, " ")) {
		t.Errorf("status does not show the version:\n%s", text)
	}
}

func TestTheReleaseIsRefusedByAnUpgradedCluster(t *testing.T) {
	t.Parallel()
	old, current := newCLI(t, released(t, "artifactctl")), newCLI(t, testcluster.Binary(t, "artifactctl"))
	c := testcluster.New(t)
	c.Plan(3)
	late := c.Nodes[2]
	useReleased(t, late)
	c.StartAll()
	stored, first := fill(t, c.Client()), c.Nodes[0]

	// A member that is away says nothing, and so holds the version back.
	late.Stop()
	before := filepath.Join(t.TempDir(), "before")
	must(t, os.CopyFS(before, os.DirFS(late.Dir)))
	mixedBackup := filepath.Join(t.TempDir(), "mixed.backup")
	current.do(t, first, "backup", mixedBackup)
	wantVersion(t, first, storeapi.Version1)
	late.Wrapper = nil
	c.StartAll()
	wantVersion(t, late, storeapi.Latest)
	late.Stop()

	useReleased(t, late)
	late.Start()
	wantExit(t, late, "database format 2 is unknown")
	late.Dir = before
	late.Start()
	wantExit(t, late, "node n3 speaks cluster version 1, and the cluster is at version 2")
	joiner := c.Add("--join", first.Address)
	useReleased(t, joiner)
	joiner.Start()
	wantExit(t, joiner, "node n4 speaks cluster version 1")
	wantMembers(t, first.Client(), "n1 n2 n3")
	late.Wrapper = nil
	late.Start()
	stored.check(t, late)

	// The released artifactctl takes and checks a backup, which only a cluster of its version or later restores.
	backup := filepath.Join(t.TempDir(), "upgraded.backup")
	old.do(t, first, "backup", backup)
	target := testcluster.New(t)
	oldNode := target.Add()
	useReleased(t, oldNode)
	target.StartAll()
	_, err := old.try("restore", backup, "--server", oldNode.URL())
	wantError(t, err, "this backup needs a later artifactd")
	newNode := target.Add("--join", oldNode.Address)
	target.StartAll()
	_, err = current.try("restore", backup, "--server", newNode.URL())
	wantError(t, err, "upgrade every node first")
	current.do(t, newNode, "restore", mixedBackup)
	stored.check(t, oldNode)
	verify(t, target.Client())
}

func TestInvalidatingAFunctionOnAReleasedNodeReachesWhatWasBuiltForIt(t *testing.T) {
	t.Parallel()
	current, c := newCLI(t, testcluster.Binary(t, "artifactctl")), testcluster.New(t)
	n := c.Add()
	useReleased(t, n)
	c.StartAll()
	current.do(t, n, "load", "../../examples/digits/digits.onnx", "--shape", "batch=1", "--depends", "built-for:torch/f")
	current.do(t, n, "invalidate", "torch/f")
	_, err := current.try("run", "digits", "--run-only", "--input", "../../examples/digits/seven.npy", "--server", n.URL())
	wantError(t, err, "exit status 3")
}

func TestAnEmbeddedStoreIsUpgradedByItsFirstWrite(t *testing.T) {
	t.Parallel()
	old, current, dir := newCLI(t, released(t, "artifactctl")), newCLI(t, testcluster.Binary(t, "artifactctl")), t.TempDir()
	_, err := old.try("load", "../../examples/digits/digits.onnx", "--shape", "batch=1", "--data", dir)
	must(t, err)
	version := func() int {
		var s artifact.Status
		text, err := current.try("status", "--json", "--data", dir)
		must(t, errors.Join(err, json.Unmarshal([]byte(text), &s)))
		return s.Version
	}
	before := version()
	_, oldErr := old.try("ls", "--data", dir)
	_, err = current.try("reset", "digits", "--data", dir)
	must(t, errors.Join(oldErr, err))
	if after := version(); before != 1 || after != int(storeapi.Latest) {
		t.Errorf("the version went from %d to %d", before, after)
	}
	_, err = old.try("ls", "--data", dir)
	wantError(t, err, "database format 2 is unknown")
}
