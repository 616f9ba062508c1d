package access_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/capped"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// send writes a request with a body of any length, while it waits for the answer.
// A negative size makes the body chunked.
func send(t *testing.T, n *testcluster.Node, line string, size int64, body io.Reader, headers ...string) answer {
	l := dial(t, n.Address)
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, n.URL()+path, body)
	must(t, err)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	request.ContentLength = size
	done := make(chan error)
	go func() { done <- request.Write(l) }()
	defer func() { _ = l.Close(); <-done }()
	return l.answer()
}

func (l *line) answer() answer {
	l.t.Helper()
	response, err := http.ReadResponse(l.in, nil)
	must(l.t, err)
	defer response.Body.Close()
	return answerIn(response)
}

const spaces = capped.Endless(' ')

func TestEachSizeHoldsAtItsLimitAndIsRefusedPastIt(t *testing.T) {
	t.Parallel()
	const blob, manifest, key, nesting, endless = 2 << 20, 6 << 20, 8192, 500, 1 << 50
	c := plan(t, 1, "--max-blob", fmt.Sprint(blob), "--max-manifest", fmt.Sprint(manifest), "--max-key", fmt.Sprint(key), "--max-nesting", fmt.Sprint(nesting))
	c.StartAll()
	n := c.Nodes[0]
	idle := memory(t, n, "VmHWM")

	// Each try returns "" if it was accepted.
	text := func(line, body string, headers ...string) string {
		if a := send(t, n, line, int64(len(body)), strings.NewReader(body), headers...); a.status != http.StatusOK {
			return fmt.Sprint(a.status, " ", a.Message)
		}
		return ""
	}
	stream := func(line, start string, chunked bool) func(int) string {
		return func(size int) string {
			stated := int64(size)
			if chunked {
				stated = -1
			}
			return send(t, n, line, stated, io.LimitReader(io.MultiReader(strings.NewReader(start), spaces), int64(size))).Message
		}
	}
	const start = `{"code":{"hash":"` + hash + `"}`
	publish := func(more string) string { return text("POST /v1/publish", start+more+"}") }
	many := func(count int, item string) string { return "[" + strings.Repeat(item+",", count-1) + item + "]" }
	redis := func(args ...string) string {
		if reply, _ := dial(t, redisAddress(n)).tryRedis(args...); strings.HasPrefix(reply, "-") || reply == "" {
			return "refused " + reply
		}
		return ""
	}
	upload := fmt.Sprintf("PUT /v1/uploads/%s/%s", hash[:32], artifact.Sum([]byte(strings.Repeat(" ", blob))))

	for _, test := range []struct {
		name      string
		most, far int
		refusal   string
		try       func(int) string
	}{
		{"object", blob, endless, "--max-blob", stream("PUT /cache/a/b", "", false)},
		{"chunked object", blob, endless, "--max-blob", stream("PUT /cache/a/b", "", true)},
		{"blob", blob, endless, "--max-blob", stream(upload, "", false)},
		{"chunked blob", blob, endless, "--max-blob", stream(upload, "", true)},
		{"manifest", manifest, endless, "--max-manifest", stream("POST /v1/publish", start+"}", false)},
		{"chunked manifest", manifest, endless, "--max-manifest", stream("POST /v1/publish", start+"}", true)},
		{"key", key, 50_000, "--max-key", func(i int) string { return text("PUT /cache/a/"+strings.Repeat("k", i), "v") }},
		{"namespace", 128, 50_000, "1 to 128", func(i int) string { return text("PUT /cache/"+strings.Repeat("a", i)+"/k", "v") }},
		{"name", 255, 1 << 20, "1 to 255", func(i int) string { return publish(`,"name":"` + strings.Repeat("m", i) + `"`) }},
		{"values", 1 << 20, 2 << 20, "over 1048576 values", func(i int) string { return publish(`,"x":` + many(i-1, "0")) }},
		{"nesting", nesting, 2 << 20, "--max-nesting", func(i int) string {
			return publish(`,"x":` + strings.Repeat("[", i-1) + strings.Repeat("]", i-1))
		}},
		{"entries", 1 << 14, 1_000_000, "at most 16384 entries", func(i int) string {
			if i > 1<<14 {
				return publish(`,"entries":` + many(i, "{}"))
			}
			p, open := publication(t, "m", []byte("program"))
			p.Entries = slices.Repeat(p.Entries, i)
			for j := range p.Entries {
				p.Entries[j].Backend, p.Entries[j].Target.Features = fmt.Sprint(j), nil
			}
			_, err := n.Client().Publish(t.Context(), p, open)
			must(t, err)
			return ""
		}},
		{"edges", 4096, 100_000, "4096", func(i int) string { return publish(`,"depends":` + many(i, `{"kind":"name","to":"x"}`)) }},
		{"Redis value", blob, 8 * blob, "--max-blob", func(i int) string { return redis("SET", "k", strings.Repeat("v", i)) }},
		{"Redis key", 64 << 10, 8 << 20, "at most 65536", func(i int) string { return redis("GET", strings.Repeat("k", i)) }},
		{"Redis arguments", 1 << 16, 1 << 20, "refused", func(i int) string {
			return redis(append([]string{"EXISTS"}, slices.Repeat([]string{"k"}, i-1)...)...)
		}},
	} {
		if refusal := test.try(test.most); refusal != "" {
			t.Errorf("%s of %d: %.300s", test.name, test.most, refusal)
		}
		for _, size := range []int{test.most + 1, test.far} {
			if refusal := test.try(size); !strings.Contains(refusal, test.refusal) || len(refusal) > 300 {
				t.Errorf("%s of %d: got %.400q, want %q", test.name, size, refusal, test.refusal)
			}
		}
	}
	for size, want := range map[int]string{60 << 10: "", 16 << 20: "431 "} {
		if got := text("GET /v1/status", "", "Padding", strings.Repeat("x", size)); got != want {
			t.Errorf("a header of %d bytes: got %q, want %q", size, got, want)
		}
	}
	if got := text("PUT /cache/a/packed", "\x1f\x8b", "Content-Encoding", "gzip"); !strings.Contains(got, `Content-Encoding "gzip"`) {
		t.Errorf("an encoded body: %q", got)
	}
	// A zstd frame that asks for a window of 2 TiB.
	if got := text("POST /v1/restore", "\x28\xb5\x2f\xfd\x00\xf8\x01\x00\x00"); !strings.Contains(got, "400 the backup cannot be used") {
		t.Errorf("a backup that would take all the memory: %q", got)
	}

	peak := memory(t, n, "VmHWM")
	t.Logf("the node grew from %d MiB to %d MiB", idle>>20, peak>>20)
	if peak > 16*idle { // a ratio, as the race detector multiplies both
		t.Error("that is too much")
	}
	if left, _ := filepath.Glob(filepath.Join(n.Dir, "uploads", "*", "partial-*")); len(left) > 0 {
		t.Errorf("refused uploads have left %q", left)
	}
}

func TestABackupIsHeldToItsDecompressedSize(t *testing.T) {
	t.Parallel()
	const limit, rows = 4 << 20, 4 << 10
	from, to := testcluster.Start(t, 1).Client(), testcluster.Start(t, 1, "--max-decompressed", fmt.Sprint(limit)).Client()
	restore := func(size int64) error {
		must(t, from.PutObject(t.Context(), "a", "b", io.NewSectionReader(spaces, 0, size), size))
		_, err := from.Collect(t.Context(), false)
		must(t, err)
		var backup bytes.Buffer
		must(t, from.Backup(t.Context(), &backup))
		_, err = to.Restore(t.Context(), bytes.NewReader(backup.Bytes()), int64(backup.Len()))
		return err
	}
	wantError(t, restore(32*limit), "--max-decompressed")
	wantError(t, restore(limit), "--max-decompressed")
	must(t, restore(limit-rows))
}

// closes reads to the end, which must come before the test's patience does.
func (l *line) closes() error {
	if _, err := io.Copy(io.Discard, l.in); errors.Is(err, os.ErrDeadlineExceeded) {
		return errors.New("the connection is still open")
	}
	return nil
}

func (l *line) say(format string, args ...any) *line {
	l.t.Helper()
	_, err := fmt.Fprintf(l, format, args...)
	must(l.t, err)
	return l
}

const head = " HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer " + root + "\r\n"

func TestIdleAndStalledClientsAreDropped(t *testing.T) {
	t.Parallel()
	c, _ := guarded(t, 1, "--idle-timeout", "1s", "--stall-timeout", "2s")
	n := c.Nodes[0]
	loggedIn, stalled := dial(t, redisAddress(n)), dial(t, redisAddress(n))
	loggedIn.redis("AUTH", root)
	stalled.redis("AUTH", root)
	upload := dial(t, n.Address).say("PUT /cache/a/b" + head + "Content-Length: 9\r\n\r\nhalf")
	for name, l := range map[string]*line{
		"silent":                   dial(t, n.Address),
		"half a header":            dial(t, n.Address).say("GET /v1/status HTTP/1.1\r\nHo"),
		"idle":                     dial(t, n.Address).say("GET /v1/status" + head + "\r\n"),
		"no token, and no body":    dial(t, n.Address).say("PUT /cache/a/b HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"),
		"a probe with no body":     dial(t, n.Address).say("GET /healthz HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"),
		"Redis without a token":    dial(t, redisAddress(n)).say("PING\r\n"),
		"Redis with half of a SET": stalled.say("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$9\r\nhalf"),
	} {
		if err := l.closes(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	if a := upload.answer(); !strings.Contains(a.Message, "--stall-timeout") {
		t.Errorf("half a body: %+v", a)
	}
	if reply := loggedIn.redis("EXISTS", "k"); reply != ":0" {
		t.Errorf("a Redis client with a token may be idle, but gets %q", reply)
	}
}

// hold starts an upload, and returns once the node is waiting for its body.
func hold(t *testing.T, n *testcluster.Node, line string, size int) *line {
	l := dial(t, n.Address).say("%s"+head+"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n", line, size)
	if a := l.answer(); a.status != http.StatusContinue {
		t.Fatalf("%s: %+v", line, a)
	}
	return l
}

func eventuallyServes(t *testing.T, n *testcluster.Node, line string) {
	t.Helper()
	testcluster.Eventually(t, func() error {
		if a := ask(t, n, line, strings.NewReader("{}"), bearer(root)...); a.status != http.StatusOK {
			return &a.Refusal
		}
		return nil
	})
}

// longGrace is a --stall-timeout under which no client of a test lags enough to be dropped for another.
const longGrace = "10h"

func TestRequestsPastTheLimitAreToldToTryAgain(t *testing.T) {
	t.Parallel()
	c, admin := guarded(t, 1, "--max-requests", "10", "--max-manifest", "1000", "--stall-timeout", longGrace)
	n := c.Nodes[0]
	issue(t, admin, "greedy", artifact.RoleWrite)
	redis := dial(t, redisAddress(n))
	redis.redis("AUTH", root)
	redis.redis("SET", "k", "v")
	var held []*line
	for range 8 {
		held = append(held, hold(t, n, "POST /v1/publish", 1000))
	}
	if a := ask(t, n, "POST /v1/report", strings.NewReader("{}"), bearer(root)...); a.Reason != artifact.Unavailable || !strings.Contains(a.Message, "--max-manifest") {
		t.Errorf("a ninth manifest: %+v", a)
	}
	held = append(held, hold(t, n, "PUT /cache/a/b", 1), hold(t, n, "PUT /cache/a/b", 1))
	for range 100 {
		if a := ask(t, n, "GET /cache/redis/k", nil, bearer(root)...); a.Reason != artifact.Unavailable || !strings.Contains(a.Message, "--max-requests") {
			t.Fatalf("an eleventh request: %+v", a)
		}
	}
	if get, set := redis.redis("GET", "k"), redis.redis("SET", "k", "w"); get != "$-1" || !strings.HasPrefix(set, "-LOADING") {
		t.Errorf("Redis answers %q and %q", get, set)
	}
	wantError(t, n.Ready(), "--max-requests")
	if a := ask(t, n, "GET /healthz", nil); a.status != http.StatusOK {
		t.Errorf("a full node is alive, but answers %+v", a)
	}
	if a := ask(t, n, "DELETE /v1/tokens/greedy", nil, bearer(root)...); a.status != http.StatusOK {
		t.Errorf("a revocation: %+v", a)
	}
	scrape, err := io.ReadAll(dial(t, n.Address).say("GET /metrics HTTP/1.0\r\nAuthorization: Bearer " + root + "\r\n\r\n").in)
	if !bytes.Contains(scrape, []byte(`misses_total{client="redis",reason="unavailable"} 1`+"\n")) {
		t.Errorf("a scrape does not show the Redis miss: %.300s, %v", scrape, err)
	}
	for _, l := range held {
		_ = l.Close()
	}
	eventuallyServes(t, n, "POST /v1/report")
	n.WaitReady()
	if reply := redis.redis("GET", "k"); reply != "v" {
		t.Errorf("afterwards Redis answers %q", reply)
	}
}

func TestUploadsLeavePlacesForReads(t *testing.T) {
	t.Parallel()
	c, _ := guarded(t, 1, "--max-requests", "8", "--stall-timeout", longGrace)
	n := c.Nodes[0]
	for range 7 {
		hold(t, n, "PUT /cache/a/b", 1)
	}
	if a := ask(t, n, "PUT /cache/a/b", strings.NewReader("v"), bearer(root)...); a.Reason != artifact.Unavailable || !strings.Contains(a.Message, "--max-requests") {
		t.Errorf("an eighth upload: %+v", a)
	}
	eventuallyServes(t, n, "GET /v1/codes")
	n.WaitReady()
}

func TestAClientThatStopsReadingLosesItsPlace(t *testing.T) {
	t.Parallel()
	c, _ := guarded(t, 1, "--max-requests", "1", "--stall-timeout", "2s")
	n := c.Nodes[0]
	const size = 48 << 20 // more than the sockets' buffers
	if a := send(t, n, "PUT /cache/a/b", size, io.LimitReader(spaces, size), bearer(root)...); a.status != http.StatusOK {
		t.Fatalf("%+v", a)
	}
	eventuallyServes(t, n, "POST /v1/report")
	l := dial(t, n.Address).say("GET /cache/a/b" + head + "\r\n")
	response, err := http.ReadResponse(l.in, nil)
	must(t, err)
	defer response.Body.Close()
	eventuallyServes(t, n, "POST /v1/report")
	if got, err := io.Copy(io.Discard, response.Body); response.StatusCode != http.StatusOK || got == size || err == nil {
		t.Errorf("%s: the stalled client got %d bytes, %v", response.Status, got, err)
	}
}

func TestAFullPortStillServesProbesAndNodes(t *testing.T) {
	t.Parallel()
	const most = 20
	c, _ := guarded(t, 1, "--max-connections", fmt.Sprint(most), "--stall-timeout", longGrace)
	n := c.Nodes[0]
	var held []*line
	var refused answer
	for refused.Reason == "" && len(held) <= most {
		held = append(held, dial(t, n.Address).say("GET /v1/codes"+head+"\r\n"))
		refused = held[len(held)-1].answer()
	}
	if len(held) < most-2 || !strings.Contains(refused.Message, "--max-connections") { // the test's own probes hold a few
		t.Fatalf("connection %d: %+v", len(held), refused)
	}
	if err := dial(t, n.Address).say("GET /v1/codes HTTP/1.1\r\nHost: localhost\r\n\r\n").closes(); err != nil {
		t.Errorf("a client with no token keeps a spare connection: %v", err)
	}
	if a := dial(t, n.Address).say("GET /healthz" + head + "\r\n").answer(); a.status != http.StatusOK {
		t.Errorf("a full node is alive, but answers %+v", a)
	}
	if a := dial(t, n.Address).say("GET /readyz" + head + "\r\n").answer(); !strings.Contains(a.Message, "--max-connections") {
		t.Errorf("a full node is not ready, but answers %+v", a)
	}
	joiner := c.Add("--join", n.Address, "--token", root, "--replica")
	joiner.Start()
	joiner.WaitReady()

	for i := range most + 1 {
		if reply, _ := dial(t, redisAddress(n)).tryRedis("AUTH", root); (reply == "+OK") != (i < most) {
			t.Fatalf("Redis connection %d: %q", i+1, reply)
		}
	}
	for range 700 { // far over: past the spare ones, a connection is closed at once
		held = append(held, dial(t, n.Address))
	}
	if _, err := held[len(held)-1].tryRedis("a request that is no HTTP, and so would be answered"); err == nil {
		t.Error("the last connection was served")
	}
	for _, l := range held {
		_ = l.Close()
	}
	eventuallyServes(t, n, "POST /v1/report")
}
