package cluster_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// curl makes a plain HTTP request. headers alternate names and values.
func curl(t *testing.T, method, url string, body io.Reader, headers ...string) (int, []byte) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, body)
	must(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultTransport.RoundTrip(request) // follows no redirect
	must(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, data
}

func TestObjectsOverPlainHTTP(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, 1).Nodes[0]
	text := []byte(strings.Repeat("compressible ", 100_000))
	for key, data := range map[string][]byte{
		"empty": {}, "a//b/../c": sample.Bytes("a", small), "sp%20ace/%C3%A9": sample.Bytes("b", large), "text": text,
	} {
		url := n.URL() + "/cache/ns/" + key
		for _, step := range []struct {
			method  string
			body    io.Reader
			status  int
			want    []byte
			headers []string
		}{
			{method: "GET", status: 404},
			{method: "PUT", body: io.MultiReader(bytes.NewReader(data)), status: 200}, // chunked
			{method: "GET", status: 200, want: data},
			{method: "HEAD", status: 200, want: []byte{}},
			{method: "GET", status: 304, headers: []string{"If-None-Match", `"` + artifact.Sum(data).String() + `"`}},
			{method: "GET", status: 206, want: data[len(data)/3:], headers: []string{"Range", fmt.Sprintf("bytes=%d-", len(data)/3)}},
			{method: "PUT", body: strings.NewReader("x"), status: 400, headers: []string{"Content-Range", "bytes 0-0/9"}},
			{method: "DELETE", status: 200},
			{method: "DELETE", status: 404},
		} {
			if step.status == 206 && len(data) == 0 {
				continue
			}
			if status, got := curl(t, step.method, url, step.body, step.headers...); status != step.status || step.want != nil && !bytes.Equal(got, step.want) {
				t.Errorf("%s %s %v: got %d and %d bytes, want %d", step.method, key, step.headers, status, len(got), step.status)
			}
		}
	}
	for _, path := range []string{
		"/cache/ns", "/cache/ns/a%00b", "/cache/ns/" + strings.Repeat("k", 8193), "/cache/ns/k?consistency=strong",
		"/v1/blobs/zz", "/v1/watch?since=-1", "/v1/nothing",
	} {
		if status, got := curl(t, "GET", n.URL()+path, nil); status != 400 || !bytes.Contains(got, []byte(`"invalid"`)) {
			t.Errorf("GET %.40s: got %d %s", path, status, got)
		}
	}
}

func TestAnUploadThatBreaksOffStoresNothing(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, 1).Nodes[0]
	for _, size := range []int{small, large} {
		conn, err := net.Dial("tcp", n.Address)
		must(t, err)
		fmt.Fprintf(conn, "PUT /cache/test/cut HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n%s", n.Address, size, sample.Bytes("cut", size-1))
		must(t, conn.(*net.TCPConn).CloseWrite())
		answer, _ := io.ReadAll(conn)
		_ = conn.Close()
		if _, err := get(t, n.Client(), "cut", client.Linearizable); !errors.Is(err, artifact.ErrNotFound) || !bytes.HasPrefix(answer, []byte("HTTP/1.1 400")) {
			t.Errorf("%d bytes: got %.12s, and then %v", size, answer, err)
		}
	}
}

func TestAWriteOnOneNodeIsAHitOnAnyOther(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	clients := []*client.Client{c.Nodes[0].Client(), c.Nodes[1].Client(), c.Nodes[2].Client()}
	for i := range 60 {
		key := fmt.Sprint(i)
		must(t, tryPut(t, clients[i%3], key, body(key)))
		if got, err := get(t, clients[(i+1+i/3%2)%3], key, client.Local); err != nil || !bytes.Equal(got, body(key)) {
			t.Fatalf("object %s: %v", key, err)
		}
	}
}

// Raft's own VerifyLeader would take the replica's word for a quorum.
func TestWithoutAQuorumOnlyLocalReadsAreServed(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 2)
	c.Add("--replica", "--join", c.Nodes[0].Address)
	c.StartAll()
	stored, leader := fill(t, c.Client()), c.Leader()
	verify(t, c.Client())
	c.Followers()[0].Signal(syscall.SIGSTOP)

	hasty := leader.Client(client.WithPatience(0))
	if _, err := get(t, hasty, "first/0", client.Linearizable); !errors.Is(err, artifact.ErrUnavailable) {
		t.Errorf("a linearizable read gave %v", err)
	}
	wantError(t, tryPut(t, hasty, "new", nil), "a quorum needs 2 of the 2 voters")
	for _, from := range []*client.Client{hasty, c.Nodes[2].Client()} {
		for key, want := range stored.objects {
			if got, err := get(t, from, key, client.Local); err != nil || !bytes.Equal(got, want) {
				t.Errorf("object %s: %v", key, err)
			}
		}
	}
	if _, err := get(t, hasty, "absent", client.Local); !errors.Is(err, artifact.ErrNotFound) {
		t.Errorf("a miss gave %v", err)
	}
	leader.Stop() // with requests behind it that Raft never answered
}

func TestALargeWriteIsAcknowledgedOnlyOnceAQuorumHasItsFile(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	c.Tags = []string{"failpoints"}
	c.Plan(3)
	for _, n := range c.Nodes {
		n.Env = []string{"ARTIFACTD_FAILPOINTS=mend.sync.before=full"} // no fetching later
	}
	c.StartAll()
	first := c.Nodes[0]
	stored := fill(t, first.Client())
	first.Kill()
	for _, n := range c.Nodes[1:] {
		n.Kill()
		n.Env = nil
		n.Start()
	}
	stored.check(t, c.Nodes[1:]...)
}

// filteredClient returns a client whose answers pass through keep.
func filteredClient(t *testing.T, n *testcluster.Node, keep func(data []byte) bool) *client.Client {
	proxy := testcluster.NewProxy(t, n.Address)
	filter := func(_ *http.Request, answer bool, data []byte) bool { return !answer || keep(data) }
	proxy.Filter.Store(&filter)
	c, err := client.New([]string{proxy.Address}, client.WithPatience(testcluster.Patience))
	must(t, err)
	return c
}

func TestARetryAfterALostAnswerIsNotAppliedAgain(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, 1).Nodes[0]
	direct, m := n.Client(), fill(t, n.Client()).models[0]
	var meanwhile atomic.Pointer[func()]
	lossy := filteredClient(t, n, func([]byte) bool {
		do := meanwhile.Swap(nil)
		if do != nil {
			(*do)()
		}
		return do == nil
	})

	overwrite := func() { _ = tryPut(t, direct, "key", []byte("second")) }
	meanwhile.Store(&overwrite)
	must(t, tryPut(t, lossy, "key", []byte("first")))
	if got, _ := get(t, direct, "key", client.Linearizable); string(got) != "second" {
		t.Errorf("the retry brought back %q", got)
	}

	meanwhile.Store(&overwrite)
	if dropped, _, err := lossy.Reset(t.Context(), m.Code.Hash, false); dropped != 1 || err != nil {
		t.Errorf("the retry dropped %d entries, %v; want the first answer", dropped, err)
	}
}

func TestABrokenDownloadResumesWhereItWas(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, 1).Nodes[0]
	stored := new(content)
	stored.put(t, n.Client(), "key", 2<<20)
	var passed, run atomic.Int64
	choppy := filteredClient(t, n, func(data []byte) bool {
		if run.Add(int64(len(data))) > 300<<10 { // no connection carries the whole
			run.Store(0)
			return false
		}
		passed.Add(int64(len(data)))
		return true
	})
	got, err := get(t, choppy, "key", client.Local)
	if err != nil || !bytes.Equal(got, stored.objects["key"]) || passed.Load() > 3<<20 {
		t.Fatalf("got %d bytes for %d sent, %v", len(got), passed.Load(), err)
	}
}

func TestAClientLeavesAServerThatHangsAndNamesThoseItCannotReach(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	c.Nodes[0].Signal(syscall.SIGSTOP)
	fill(t, c.Client())

	c.Nodes[1].Kill()
	c.Nodes[2].Kill()
	_, err := c.Client(client.WithPatience(time.Second)).List(t.Context())
	wantError(t, err, c.Nodes[0].URL()+": it does not answer; "+c.Nodes[1].URL()+": connection refused")
	if !errors.Is(err, artifact.ErrUnavailable) {
		t.Errorf("%v does not match ErrUnavailable", err)
	}
}
