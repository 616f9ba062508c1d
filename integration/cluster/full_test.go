package cluster_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// A smallDisk is the path of a real file system, in a mount namespace that lasts as long as the test.
type smallDisk string

func newSmallDisk(t *testing.T, mebibytes int) smallDisk {
	t.Helper()
	dir := t.TempDir()
	holder := exec.Command("unshare", "-Urm", "sh", "-c", `exec 2>&1; mount -t tmpfs -o size="$1"m none "$0" && echo mounted && exec cat`, dir, fmt.Sprint(mebibytes))
	input, _ := holder.StdinPipe() // these fail only after Start
	output, _ := holder.StdoutPipe()
	holder.Stderr = holder.Stdout
	if err := holder.Start(); err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skipf("a small disk needs unshare: %v", err)
	}
	t.Cleanup(func() { _, _ = input.Close(), holder.Wait() })
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != "mounted\n" {
		t.Skipf("a small disk needs a mount namespace, which this machine does not allow: %s", line)
	}
	return smallDisk(fmt.Sprintf("/proc/%d/root%s", holder.Process.Pid, dir))
}

func onSmallDisk(t *testing.T, n *testcluster.Node, mebibytes int) smallDisk {
	t.Helper()
	d := newSmallDisk(t, mebibytes)
	n.Dir = d.path(n.ID)
	t.Cleanup(n.Kill) // while its folder is still there
	return d
}

func (d smallDisk) path(name string) string { return filepath.Join(string(d), name) }

// fill takes every free byte, as another program would.
func (d smallDisk) fill(t *testing.T) {
	t.Helper()
	file, err := os.OpenFile(d.path("filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	defer file.Close()
	for chunk := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(chunk)
	}
	wantError(t, err, "no space")
}

func (d smallDisk) empty(t *testing.T) { must(t, os.Remove(d.path("filler"))) }

// putUntilRefused stores objects until one is refused for lack of space, and returns how many it stored.
func (c *content) putUntilRefused(t *testing.T, to *client.Client, prefix string, size int) int {
	t.Helper()
	for i := 0; ; i++ {
		key := fmt.Sprint(prefix, i)
		data := sample.Bytes(key, size)
		if err := tryPut(t, to, key, data); errors.Is(err, artifact.NoSpace) {
			return i
		} else if err != nil {
			t.Fatalf("got %v, want a refusal for lack of space", err)
		}
		c.objects[key] = data
	}
}

func (c *content) delete(t *testing.T, from *client.Client, key string) {
	t.Helper()
	must(t, from.DeleteObject(t.Context(), namespace, key))
	delete(c.objects, key)
}

// putOnceThereIsRoom waits for a node to accept an object.
func (c *content) putOnceThereIsRoom(t *testing.T, to *client.Client, key string, size int) {
	t.Helper()
	c.objects[key] = sample.Bytes(key, size)
	testcluster.Eventually(t, func() error { return tryPut(t, to, key, c.objects[key]) })
}

func TestANearlyFullDiskRefusesUploadsAndKeepsServing(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, "--min-free", "24MiB")
	n := c.Add()
	onSmallDisk(t, n, 48)
	c.StartAll()
	to := n.Client()
	stored := fill(t, to)
	var refusal error
	for i := 0; refusal == nil; i++ {
		key := fmt.Sprint(i)
		data := sample.Bytes(key, 2<<20)
		if refusal = tryPut(t, to, key, data); refusal == nil {
			stored.objects[key] = data
		}
	}
	if !errors.Is(refusal, artifact.NoSpace) {
		t.Fatalf("got %v, want a refusal for lack of space", refusal)
	}
	if status, _ := curl(t, "PUT", n.URL()+"/cache/test/chunked", io.MultiReader(bytes.NewReader(sample.Bytes("c", 4<<20)))); status != 507 {
		t.Errorf("an upload of unknown length got %d", status)
	}
	stored.check(t, n)

	must(t, errors.Join(to.DeleteObject(t.Context(), namespace, "0"), to.DeleteObject(t.Context(), namespace, "1")))
	delete(stored.objects, "0")
	delete(stored.objects, "1")
	testcluster.Eventually(t, func() error { return tryPut(t, to, "again", sample.Bytes("again", 1<<20)) })
}

func TestALoneNodeOnAFullDiskServesRestartsAndFreesSpace(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	n := c.Add()
	d := onSmallDisk(t, n, 32)
	c.StartAll()
	to := n.Client()
	stored := fill(t, to)
	stored.put(t, to, "big", 8<<20)
	stored.fill(t, to, "unflushed", 50)
	d.fill(t)
	stored.putUntilRefused(t, to, "late", small)
	m := sample.New("refused")
	if _, err := to.Publish(t.Context(), m.Publication, m.Open); !errors.Is(err, artifact.NoSpace) {
		t.Errorf("a publication gave %v", err)
	}

	// Each restart writes to the log, and the other program takes whatever is left.
	for i, stop := range []func(){n.Kill, n.Stop, n.Kill} {
		stored.delete(t, to, fmt.Sprint("unflushed/", i))
		stop()
		d.fill(t)
		c.StartAll()
		stored.check(t, n)
	}
	must(t, ctl(t, nil, "backup", filepath.Join(t.TempDir(), "backup"), "--server", n.URL()))

	stored.delete(t, to, "big")
	must(t, ctl(t, nil, "gc", "--server", n.URL()))
	stored.putOnceThereIsRoom(t, to, "after", large)
	n.Kill()
	c.StartAll()
	stored.check(t, n)
	verify(t, to)
}

func TestALoneNodeThatHasSpentItsReserveStillServes(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	n := c.Add()
	d := onSmallDisk(t, n, 8)
	c.StartAll()
	to := n.Client()
	stored := fill(t, to)
	var err error
	for err == nil { // a delete is admitted on a full disk, and takes room in the log
		d.fill(t)
		if err = to.DeleteObject(t.Context(), namespace, strings.Repeat("k", 1000)); errors.Is(err, artifact.ErrNotFound) {
			err = nil
		}
	}
	wantError(t, err, "its reserve is spent")
	n.Kill()
	d.fill(t)
	c.StartAll()
	stored.check(t, n)
	d.empty(t)
	stored.putOnceThereIsRoom(t, to, "after", large)
	verify(t, to)
}

func TestSpaceComesBackWhenThereIsNoRoomToCompact(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, "--log-size", "256KiB")
	n := c.Add()
	onSmallDisk(t, n, 16)
	c.StartAll()
	to := n.Client()
	stored := fill(t, to)
	// These are all in the database, and those that stay take more than the disk has left for a copy of it.
	const count, inline = 320, 30 << 10
	for i := range count {
		stored.putOnceThereIsRoom(t, to, fmt.Sprint("inline", i), inline) // a burst fills the disk with log for a while
	}
	stored.putUntilRefused(t, to, "last", inline)
	for i := 0; i < count; i += 4 {
		stored.delete(t, to, fmt.Sprint("inline", i))
	}
	freed, err := to.Collect(t.Context(), true)
	must(t, err)
	wantError(t, fmt.Errorf("%q", freed.Problems), "the disk is full")
	if _, err := os.Stat(database(n) + ".new"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the second database is still there: %v", err)
	}
	stored.putOnceThereIsRoom(t, to, "after", large)
	n.Kill()
	c.StartAll()
	stored.check(t, n)
	verify(t, to)
}

func TestAFullLeaderHandsOverAndCatchesUpByItself(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	c.Plan(3)
	full, other := c.Nodes[0], c.Nodes[1].Client()
	d := onSmallDisk(t, full, 32)
	c.StartAll()
	early := fill(t, other)
	stored := new(content)
	stored.put(t, full.Client(), "big", 16<<20)
	must(t, other.TransferLeadership(t.Context(), full.ID))
	d.fill(t)
	testcluster.Eventually(t, func() error {
		if c.Leader() == full {
			return errors.New("the full node still leads")
		}
		return nil
	})

	// It follows on its reserve, and serves from its peers what it has no room for.
	stored.put(t, c.Client(), "elsewhere", large) // the client asks the full node first
	stored.check(t, full)
	request, _ := http.NewRequest(http.MethodGet, full.URL()+"/cache/test/elsewhere", nil)
	request.Header.Set("Range", "bytes=300000-")
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	if got, err := io.ReadAll(response.Body); err != nil || !bytes.Equal(got, stored.objects["elsewhere"][300000:]) {
		t.Errorf("a range gave %d bytes, %v", len(got), err)
	}

	// With the reserve spent it serves what it has.
	stored.fill(t, other, "more", 400)
	full.WaitLog("serving reads only")
	for key, want := range early.objects {
		if got, err := get(t, full.Client(), key, client.Local); err != nil || !bytes.Equal(got, want) {
			t.Errorf("object %s: got %d bytes, %v", key, len(got), err)
		}
	}
	if _, err := get(t, full.Client(client.WithPatience(0)), "more/399", client.Local); !errors.Is(err, artifact.Unavailable) {
		t.Errorf("an object that only the others have gave %v", err)
	}
	if err := full.Client().DeleteObject(t.Context(), namespace, "big"); !errors.Is(err, artifact.NoSpace) || full.Ready() == nil {
		t.Errorf("a write gave %v, and /readyz %v", err, full.Ready())
	}
	wantError(t, errors.New(status(t, other).Nodes[0].Problem), "the disk of node n1 is full")

	// It has no room for the log entry of this deletion, and gains room by it all the same.
	stored.delete(t, other, "big")
	full.WaitReady()
	stored.putOnceThereIsRoom(t, full.Client(), "after", large)
	stored.check(t, full)
	verify(t, other)
}

func TestWritesAreRefusedWhileMostVotersAreFull(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	c.Plan(3)
	disks := []smallDisk{onSmallDisk(t, c.Nodes[1], 64), onSmallDisk(t, c.Nodes[2], 64)}
	c.StartAll()
	roomy := c.Nodes[0].Client()
	stored := fill(t, roomy)
	verify(t, roomy) // every node has every blob
	for _, d := range disks {
		d.fill(t)
	}
	stored.putUntilRefused(t, roomy, "late", 10)
	stored.delete(t, roomy, "first/0")
	c.Leader().Kill()
	c.StartAll()
	stored.check(t, c.Nodes...)
	disks[0].empty(t)
	stored.putOnceThereIsRoom(t, roomy, "after", large)
	stored.check(t, c.Nodes...)
}

func TestTheEmbeddedStoreOnAFullDiskRefusesAndLosesNothing(t *testing.T) {
	t.Parallel()
	d := newSmallDisk(t, 8)
	const model, input = "../../examples/digits/digits.onnx", "../../examples/digits/seven.npy"
	data := d.path("store")
	must(t, ctl(t, nil, "load", model, "--name", "kept", "--data", data))
	d.fill(t)
	wantError(t, ctl(t, nil, "load", model, "--name", "refused", "--shape", "image=2x1x8x8", "--data", data), "disk is")
	wantError(t, ctl(t, nil, "load", model, "--data", d.path("another")), "the disk is full")
	wantError(t, ctl(t, nil, "backup", d.path("backup"), "--data", data), "no space")
	must(t, ctl(t, nil, "run", "kept", "--run-only", "--input", input, "--data", data))

	// The worker's cache is on the full disk too.
	run := exec.Command(testcluster.Binary(t, "artifactctl"), "run", "kept", "--run-only", "--input", input, "--data", data)
	run.Env = []string{"ARTIFACT_CACHE=" + d.path("cache")}
	if output, err := run.CombinedOutput(); err != nil {
		t.Errorf("a run with a full cache: %v: %s", err, output)
	}

	d.empty(t)
	must(t, ctl(t, nil, "load", model, "--name", "later", "--data", data))
	must(t, ctl(t, nil, "verify", "--data", data))
	if free, total, err := disk.Space(data); err != nil || free < total/2 {
		t.Errorf("%d of %d bytes are free: %v", free, total, err)
	}
}
