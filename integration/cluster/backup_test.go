package cluster_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testbucket"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// ctl runs artifactctl and decodes its answer into result, which may be nil. An error has its message.
func ctl(t *testing.T, result any, args ...string) error {
	t.Helper()
	command := exec.Command(testcluster.Binary(t, "artifactctl"), append(args, "--json")...)
	command.Env = []string{"ARTIFACT_CACHE=" + t.TempDir(), "PATH=" + os.Getenv("PATH")}
	var messages strings.Builder
	command.Stderr = &messages
	output, err := command.Output()
	if err != nil {
		return fmt.Errorf("%w: %s%s", err, &messages, output)
	}
	if result == nil {
		return nil
	}
	return json.Unmarshal(output, result)
}

func TestABackupOfALiveClusterRestoresAnywhere(t *testing.T) {
	t.Parallel()
	old, dir := testcluster.Start(t, 2), t.TempDir()
	stored, file := new(content).fill(t, old.Client(), "m", 40), filepath.Join(dir, "cluster.backup")

	// A writer keeps two objects in step: b is a, or the value before it.
	ctx, cancel := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	to := old.Client()
	must(t, errors.Join(tryPut(t, to, "a", body("0")), tryPut(t, to, "b", body("0"))))
	writer.Go(func() {
		for i := 1; ctx.Err() == nil; i++ {
			_, _ = tryPut(t, to, "a", body(fmt.Sprint(i))), tryPut(t, to, "b", body(fmt.Sprint(i)))
		}
	})
	var taken artifact.Backup
	err := ctl(t, &taken, "backup", file, "--server", old.Followers()[0].URL())
	cancel()
	writer.Wait()
	must(t, err)
	known := status(t, to)

	// Through the embedded store, and from there into a new cluster.
	data := filepath.Join(dir, "embedded")
	must(t, ctl(t, nil, "restore", file, "--data", data))
	must(t, ctl(t, nil, "verify", "--data", data))
	must(t, ctl(t, nil, "backup", file, "--data", data))
	fresh := testcluster.Start(t, 3)
	watching := events(t, fresh.Client().Watch, artifact.Cursor{})
	must(t, ctl(t, nil, "restore", file, "--server", fresh.Followers()[0].URL()))
	stored.check(t, fresh.Nodes...)
	var a, b int
	for key, number := range map[string]*int{"a": &a, "b": &b} {
		value, err := readObject(t.Context(), fresh.Client(), key)
		must(t, err)
		_, _ = fmt.Sscan(value, number)
	}
	if a != b && a != b+1 {
		t.Errorf("the backup is not of one moment: a is %d and b is %d", a, b)
	}

	now := status(t, fresh.Client())
	if now.History == known.History || now.Revision <= taken.Revision || now.Usage != taken.Usage {
		t.Errorf("restored %+v as %+v", taken, now)
	}
	for _, next := range []func() artifact.Event{
		watching, events(t, fresh.Client().Watch, artifact.Cursor{History: known.History, Revision: taken.Revision}),
	} {
		if event := next(); event.Kind != artifact.EventResync || event.History != now.History {
			t.Errorf("a watcher got %+v, want a resync", event)
		}
	}
	wantError(t, ctl(t, nil, "restore", file, "--server", fresh.Servers()), "only into an empty store")
	must(t, ctl(t, nil, "gc", "--compact", "--retention", "0s", "--server", fresh.Servers()))
	must(t, ctl(t, nil, "verify", "--server", fresh.Servers()))
	var after artifact.Status
	if must(t, ctl(t, &after, "cluster", "transfer", "n2", "--server", fresh.Servers())); len(after.Nodes) != 3 {
		t.Errorf("cluster transfer printed %+v", after)
	}
}

// A new cluster is at version 1 until its leader has raised it.
func TestABackupRestoresIntoANodeThatHasJustStarted(t *testing.T) {
	t.Parallel()
	from := testcluster.Start(t, 1)
	stored := fill(t, from.Client())
	var backup bytes.Buffer
	must(t, from.Client().Backup(t.Context(), &backup))
	for range 5 {
		to := testcluster.New(t).Add()
		to.Start()
		for deadline := time.Now().Add(testcluster.Patience); ; {
			_, err := to.Client().Restore(t.Context(), bytes.NewReader(backup.Bytes()), int64(backup.Len()))
			if !errors.Is(err, artifact.ErrUnavailable) || time.Now().After(deadline) {
				must(t, err)
				break
			}
		}
		stored.check(t, to)
	}
}

func TestADamagedBackupChangesNothing(t *testing.T) {
	t.Parallel()
	from, to := testcluster.Start(t, 1), testcluster.Start(t, 1)
	stored := fill(t, from.Client())
	var buffer bytes.Buffer
	must(t, from.Client().Backup(t.Context(), &buffer))
	good := buffer.Bytes()
	flipped := bytes.Clone(good)
	flipped[len(flipped)*2/3] ^= 1

	for name, bad := range map[string][]byte{"flipped": flipped, "short": good[:len(good)-9], "empty": {}, "text": []byte("not a backup")} {
		file := filepath.Join(t.TempDir(), name)
		must(t, os.WriteFile(file, bad, 0o600))
		wantError(t, ctl(t, nil, "restore", file, "--server", to.Servers()), "the backup cannot be used")
		// The server does not rely on the command's check, and takes back what it had put in.
		_, err := to.Client().Restore(t.Context(), bytes.NewReader(bad), int64(len(bad)))
		wantError(t, err, "the backup cannot be used")
		if _, err := get(t, to.Client(), "first/0", client.Linearizable); !errors.Is(err, artifact.ErrNotFound) {
			t.Fatalf("after the %s backup: %v", name, err)
		}
	}
	_, err := to.Client().Restore(t.Context(), bytes.NewReader(good), int64(len(good)))
	must(t, err)
	stored.check(t, to.Nodes...)
}

func TestAnInterruptedRestoreRefusesWritesUntilItIsRunAgain(t *testing.T) {
	t.Parallel()
	from, to := testcluster.Start(t, 1), testcluster.Start(t, 1).Nodes[0]
	stored, file := fill(t, from.Client()), filepath.Join(t.TempDir(), "backup")
	must(t, ctl(t, nil, "backup", file, "--server", from.Servers()))
	backup, err := os.ReadFile(file)
	must(t, err)

	// The sender ends halfway. The node's answer shows that it has done all that it will.
	conn, err := net.Dial("tcp", to.Address)
	must(t, err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "POST /v1/restore HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n%s", to.Address, len(backup), backup[:len(backup)*2/3])
	must(t, errors.Join(err, conn.(*net.TCPConn).CloseWrite()))
	_, err = io.ReadAll(conn)
	must(t, err)

	m := sample.New("m")
	for range 2 {
		_, err = to.Client().Publish(t.Context(), m.Publication, m.Open)
		wantError(t, err, "a restore is unfinished")
		wantError(t, tryPut(t, to.Client(), "key", nil), "a restore is unfinished")
		to.Kill()
		to.Start()
		to.WaitReady()
	}
	must(t, ctl(t, nil, "restore", file, "--server", to.URL()))
	stored.check(t, to)
	verify(t, to.Client())
}

func TestABackupGoesOnFromAnotherNode(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 2)
	stored, file := fill(t, c.Client()), filepath.Join(t.TempDir(), "backup")
	var passed atomic.Int64
	breaking := testcluster.NewProxy(t, c.Nodes[0].Address)
	breaking.Filter.Store(new(func(_ *http.Request, _ bool, data []byte) bool {
		return passed.Add(int64(len(data))) < large/2
	}))
	failing := httptest.NewServer(wire.Handler(func(http.ResponseWriter, *http.Request) error { return errors.New("input/output error") }))
	defer failing.Close()

	must(t, ctl(t, nil, "backup", file, "--server", "http://"+breaking.Address+","+failing.URL+","+c.Nodes[1].URL()))
	if passed.Load() < large/2 {
		t.Error("the first node's backup did not break off")
	}
	fresh := testcluster.Start(t, 1)
	must(t, ctl(t, nil, "restore", file, "--server", fresh.Servers()))
	stored.check(t, fresh.Nodes...)
	wantError(t, ctl(t, nil, "backup", file, "--server", failing.URL), "input/output error")
}

func TestABackupFetchesTheBlobsThatItsNodeHasDamaged(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 2)
	stored, n, file := fill(t, c.Client()), c.Nodes[0], filepath.Join(t.TempDir(), "backup")
	verify(t, c.Client())
	n.Stop()
	flip(t, database(n), stored.objects["first/0"][100:120])
	flip(t, fileOf(n, stored.objects["first/large"]), stored.objects["first/large"][:20])
	c.StartAll()

	must(t, ctl(t, nil, "backup", file, "--server", n.URL()))
	fresh := testcluster.Start(t, 1)
	must(t, ctl(t, nil, "restore", file, "--server", fresh.Servers()))
	stored.check(t, fresh.Nodes...)
}

func TestABackupHoldsAllThatIsNotLostAndNamesTheRest(t *testing.T) {
	t.Parallel()
	for _, where := range []string{"disks", "bucket", "embedded"} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			var c *testcluster.Cluster
			var prefix *testbucket.Prefix
			if where == "bucket" {
				c, prefix = startWithBucket(t, 1)
			} else {
				c = testcluster.Start(t, 2)
			}
			stored, file := fill(t, c.Client()), filepath.Join(t.TempDir(), "backup")
			var lost content
			for key, size := range map[string]int{"deleted": large, "damaged late": large, "small": small} {
				lost.put(t, c.Client(), key, size)
			}
			verify(t, c.Client())
			from, folders := []string{"--server", c.Nodes[0].URL()}, c.Nodes
			must(t, ctl(t, nil, append([]string{"backup", file}, from...)...))
			whole, err := os.ReadFile(file)
			must(t, err)

			for _, n := range c.Nodes {
				n.Stop()
			}
			if where == "embedded" {
				folders = []*testcluster.Node{{Dir: t.TempDir()}}
				from = []string{"--data", folders[0].Dir}
				must(t, ctl(t, nil, append([]string{"restore", file}, from...)...))
			}
			deleted, late := lost.objects["deleted"], lost.objects["damaged late"]
			for _, n := range folders {
				flip(t, database(n), lost.objects["small"][100:120])
				flip(t, fileOf(n, late), late[large-100:]) // when most of it is in the backup
				must(t, os.Remove(fileOf(n, deleted)))
			}
			if where == "bucket" {
				prefix.Delete(objectOf(t, prefix, deleted))
				key := objectOf(t, prefix, late)
				prefix.Put(key, prefix.Get(key)[:large-100])
			}
			if where != "embedded" {
				c.StartAll()
			}

			err = ctl(t, nil, append([]string{"backup", file}, from...)...)
			for key := range lost.objects {
				wantError(t, err, "belongs to object test/"+key)
			}
			if now, _ := os.ReadFile(file); !bytes.Equal(now, whole) {
				t.Error("the last whole backup has been replaced")
			}
			fresh := testcluster.Start(t, 1)
			if where == "bucket" {
				fresh, _ = startWithBucket(t, 1)
			}
			var restored struct{ Loss string }
			must(t, ctl(t, &restored, "restore", file+".incomplete", "--server", fresh.Servers()))
			if strings.Count(restored.Loss, "belongs to") != len(lost.objects) {
				t.Errorf("restore names the loss as %q", restored.Loss)
			}
			stored.check(t, fresh.Nodes...)
			for key, data := range lost.objects {
				if got, err := get(t, fresh.Client(), key, client.Local); !errors.Is(err, artifact.ErrNotFound) {
					t.Errorf("%s: got %d bytes and %v, want a miss", key, len(got), err)
				}
				must(t, tryPut(t, fresh.Client(), key, data))
			}
			lost.check(t, fresh.Nodes...)
			must(t, ctl(t, nil, "backup", file, "--server", fresh.Servers()))
		})
	}
}
