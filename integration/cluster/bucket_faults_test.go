package cluster_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testbucket"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func answerError(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, `<?xml version="1.0" encoding="UTF-8"?><Error><Code>%s</Code><Message>from the test</Message></Error>`, code)
}

func dropConnections(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }

func neverAnswer(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
	_, _ = io.Copy(io.Discard, r.Body) // only then does the server notice that the client has gone
	<-r.Context().Done()
}

func TestWithTheBucketDownTheDiskIsServedAndLargeWritesAreRefused(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]testbucket.Fault{"down": dropConnections, "hung": neverAnswer} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, prefix := startWithBucket(t, 2)
			n := c.Nodes[0]
			hasty := n.Client(client.WithPatience(0))
			var cold, warm content
			cold.put(t, hasty, "cold", large)
			emptyCaches(t, n)
			warm.put(t, hasty, "here", large)
			warm.put(t, c.Nodes[1].Client(), "on a peer", large)

			prefix.SetFault(fault)
			_, err := get(t, hasty, "cold", client.Local)
			wantError(t, err, "the bucket "+prefix.URL())
			if !errors.Is(err, artifact.ErrUnavailable) {
				t.Errorf("got %v, want it to be unavailable", err)
			}
			n.WaitLog("refusing large writes")
			wantError(t, tryPut(t, hasty, "refused", sample.Bytes("refused", large)), "was not stored: the bucket "+prefix.URL())
			warm.put(t, hasty, "small", small)
			warm.check(t, n)
			if name == "down" {
				// A client that waited out its patience would meet this deadline.
				ctx, cancel := context.WithTimeout(t.Context(), testcluster.Patience)
				defer cancel()
				patient := c.Client(client.WithPatience(time.Hour))
				_, _, err = patient.OpenObject(ctx, namespace, "cold", client.Local)
				wantError(t, err, "the bucket "+prefix.URL())
				wantError(t, patient.PutObject(ctx, namespace, "refused", bytes.NewReader(sample.Bytes("refused", large)), large), "was not stored")
				n.Stop()
				c.StartAll()
				warm.check(t, n)
			}
			status, err := hasty.Status(t.Context())
			if err != nil || !strings.Contains(status.Nodes[0].Problem, "the bucket") {
				t.Errorf("status gives %+v, %v", status, err)
			}
			if freed, err := hasty.Collect(t.Context(), false); !strings.Contains(fmt.Sprint(freed.Problems), "the S3 tier: the bucket") {
				t.Errorf("gc says %q, %v", freed.Problems, err)
			}
			if _, metrics := curl(t, http.MethodGet, n.URL()+"/metrics", nil); !strings.Contains(string(metrics), "artifactd_bucket_up 0") {
				t.Error("the metrics do not show that the bucket is down")
			}

			prefix.SetFault(nil)
			for _, n := range c.Nodes {
				n.WaitLog("the bucket works again")
			}
			cold.put(t, n.Client(), "afterwards", large)
			cold.check(t, c.Nodes...)
		})
	}
}

func refuseWrites(w http.ResponseWriter, r *http.Request, server http.Handler) {
	if r.Method == http.MethodGet {
		server.ServeHTTP(w, r)
	} else {
		_, _ = io.Copy(io.Discard, r.Body)
		answerError(w, http.StatusForbidden, "AccessDenied")
	}
}

func TestABucketThatRefusesWritesIsStillReadAndIsNamed(t *testing.T) {
	t.Parallel()
	c, prefix := startWithBucket(t, 1)
	hasty := c.Client(client.WithPatience(0))
	var stored content
	stored.put(t, hasty, "cold", large)
	emptyCaches(t, c.Nodes...)
	prefix.SetFault(refuseWrites)
	wantError(t, tryPut(t, hasty, "refused", sample.Bytes("refused", large)), "denies access")
	c.Nodes[0].WaitLog("could not be renewed")
	if status, err := hasty.Status(t.Context()); err != nil || !strings.Contains(status.Nodes[0].Problem, "a write failed") {
		t.Errorf("status gives %+v, %v", status, err)
	}
	stored.check(t, c.Nodes...)

	fresh := testcluster.New(t, prefix.Flags()...).Add()
	fresh.Start()
	wantExit(t, fresh, "writing and deleting an object: the bucket "+prefix.URL()+" denies access")
}

// cutOff breaks an answer after some bytes.
type cutOff struct {
	http.ResponseWriter
	left int
}

func (c *cutOff) Write(p []byte) (int, error) {
	if c.left -= len(p); c.left < 0 {
		return 0, io.ErrClosedPipe
	}
	return c.ResponseWriter.Write(p)
}

func TestThrottlingBrokenAnswersAndErrorsUnderStatus200AreRetried(t *testing.T) {
	t.Parallel()
	c, prefix := startWithBucket(t, 1)
	var seen sync.Map
	var completions, cuts atomic.Int64
	prefix.SetFault(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		_, again := seen.LoadOrStore(r.Method+r.URL.String()+r.Header.Get("Range"), true)
		switch {
		case r.Method == http.MethodPost && r.URL.Query().Has("uploadId") && completions.Add(1) == 1:
			answerError(w, http.StatusOK, "InternalError")
		case !again:
			_, _ = io.Copy(io.Discard, r.Body)
			answerError(w, http.StatusServiceUnavailable, "SlowDown")
		case isBlobRequest(r, http.MethodGet) && cuts.Add(1) <= 3:
			server.ServeHTTP(&cutOff{w, 400 << 10}, r)
		default:
			server.ServeHTTP(w, r)
		}
	})
	var stored content
	hasty := c.Client(client.WithPatience(0))
	stored.put(t, hasty, "huge", huge)
	emptyCaches(t, c.Nodes...)
	stored.checkThrough(t, hasty, "a client that does not retry")
	if completions.Load() < 2 {
		t.Error("a completion that carried an error was taken for a success")
	}
}

func TestGCDeletesLeftoversOnEveryPageAndNothingElse(t *testing.T) {
	t.Parallel()
	c, prefix := startWithBucket(t, 1)
	stored := fill(t, c.Client())
	const leftovers = 1010 // a page has 1,000
	var group sync.WaitGroup
	for worker := range 10 {
		group.Go(func() {
			for i := worker; i < leftovers; i += 10 {
				prefix.Put(fmt.Sprintf("blobs/%064x-%032x", i, 1), nil)
			}
		})
	}
	group.Wait()
	foreign := []string{"blobs/notes.txt", "index/notes.txt", "claims/notes.txt"}
	for _, key := range foreign {
		prefix.Put(key, []byte("mine"))
	}
	_, err := c.Client().Collect(t.Context(), false)
	must(t, err)
	if left := prefix.Sizes("blobs/0000"); len(left) > 0 {
		t.Errorf("%d leftovers are left", len(left))
	}
	for _, key := range foreign {
		prefix.Get(key)
	}
	emptyCaches(t, c.Nodes...)
	stored.check(t, c.Nodes...)
}

// A node that is frozen between its upload and its proposal cannot say that the object is its own.
func TestAnUploadThatWasSweptIsMadeAgain(t *testing.T) {
	t.Parallel()
	for safeguard, wantWhole := range map[string]bool{"": true, "bucket-epoch=remove": false} {
		t.Run(safeguard, func(t *testing.T) {
			t.Parallel()
			prefix, c := testbucket.New(t), withFailpoints(t)
			c.Flags = prefix.Flags()
			leader := c.Add()
			slow := c.Add("--replica", "--join", leader.Address)
			leader.Env = []string{"ARTIFACTD_FAILPOINTS=" + safeguard}
			c.StartAll()
			var once sync.Once
			prefix.SetFault(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
				if !isBlobRequest(r, http.MethodPut) {
					server.ServeHTTP(w, r)
					return
				}
				server.ServeHTTP(httptest.NewRecorder(), r)
				once.Do(func() {
					slow.Signal(syscall.SIGSTOP)
					defer slow.Signal(syscall.SIGCONT)
					if _, err := leader.Client().Collect(t.Context(), false); err != nil || len(prefix.Sizes("blobs/")) > 0 {
						t.Errorf("gc left the object: %v", err)
					}
				})
			})
			// The Go client would give up on the frozen node, and send the object again.
			testcluster.Eventually(t, func() error { // a check of the bucket that was frozen too may time out
				if status, answer := curl(t, http.MethodPut, slow.URL()+"/cache/test/key", bytes.NewReader(sample.Bytes("key", large))); status != http.StatusOK {
					return fmt.Errorf("status %d: %s", status, answer)
				}
				return nil
			})
			if whole := len(prefix.Sizes("blobs/")) == 1; whole != wantWhole {
				t.Errorf("the acknowledged blob is in the bucket: %v", whole)
			}
		})
	}
}

func TestACrashAtAnyStepOfAnUploadOrADeletionLosesAndLeaksNothing(t *testing.T) {
	t.Parallel()
	prefix, c := testbucket.New(t), withFailpoints(t)
	n := c.Add(prefix.Flags("--s3-save-interval", "100ms")...)
	c.StartAll()
	stored, hasty, serial := fill(t, n.Client()), n.Client(client.WithPatience(0)), 0
	for _, point := range around("bucket.put", "bucket.complete", "bucket.save", "bucket.delete") {
		hitFailpoint(t, n, point, "crash", func() {
			if n.Ready() != nil {
				return
			}
			serial++
			key, size := fmt.Sprint("key", serial), 40<<10
			if strings.HasPrefix(point, "bucket.complete") {
				size = huge
			}
			if data := sample.Bytes(key, size); tryPut(t, hasty, key, data) == nil {
				stored.objects[key] = data
			}
			_ = tryPut(t, hasty, "overwritten", sample.Bytes(key+" again", 40<<10))
		})
	}
	if prefix.Unfinished() == 0 {
		t.Error("no crash left an unfinished upload")
	}
	c.StartAll()
	wantNoLeak(t, n.Client(), prefix)
	for _, file := range blobFiles(t, n) {
		must(t, os.Remove(file))
	}
	stored.check(t, n)
}
