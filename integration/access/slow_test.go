package access_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// noise returns bytes that do not compress.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func put(t *testing.T, n *testcluster.Node, path string, data []byte) {
	t.Helper()
	if a := ask(t, n, "PUT "+path, bytes.NewReader(data), bearer(root)...); a.status != http.StatusOK {
		t.Fatalf("PUT %s: %+v", path, a)
	}
}

// dialNarrow connects with a small window, so that the kernel takes little of an answer for the test.
func dialNarrow(t *testing.T, address string) *line {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4<<10) })
	}}
	conn, err := dialer.DialContext(t.Context(), "tcp", address)
	must(t, err)
	return over(t, conn)
}

// A stall is the start of a conversation, after which the client neither sends nor reads.
type stall struct {
	redis bool
	text  string
}

// start does not mind a node that has dropped the client already.
func (s stall) start(t *testing.T, n *testcluster.Node) *line {
	address, text := n.Address, s.text
	if s.redis {
		address, text = redisAddress(n), "AUTH "+root+"\r\n"+text
	}
	l := dialNarrow(t, address)
	_, _ = io.WriteString(l, text)
	return l
}

func stalledUpload(request string, size, sent int) stall {
	return stall{text: fmt.Sprintf("%s%sContent-Length: %d\r\n\r\n%s", request, head, size, noise(sent))}
}

// servesAll returns nil if a write and a read work on each port, and so do a JSON request and the probe.
func servesAll(t *testing.T, n *testcluster.Node) error {
	for _, request := range []string{"PUT /cache/redis/k", "GET /cache/redis/k", "POST /v1/report", "GET /readyz"} {
		if a := ask(t, n, request, strings.NewReader("{}"), bearer(root)...); a.status != http.StatusOK {
			return fmt.Errorf("%s: %+v", request, a)
		}
	}
	redis := dial(t, redisAddress(n))
	defer redis.Close()
	for _, command := range [][]string{{"AUTH", root, "+OK"}, {"SET", "k", "v", "+OK"}, {"GET", "k", "v"}} {
		if reply, err := redis.tryRedis(command[:len(command)-1]...); reply != command[len(command)-1] {
			return fmt.Errorf("%s: %q, %w", command[0], reply, err)
		}
	}
	return nil
}

func TestSlowClientsGiveWayToOthers(t *testing.T) {
	t.Parallel()
	const most = 16
	requests, connections := []string{"--max-requests", fmt.Sprint(most)}, []string{"--max-connections", fmt.Sprint(most)}
	for name, test := range map[string]struct {
		stall
		flags []string
	}{
		"uploads":                 {stalledUpload("PUT /cache/a/b", 1<<20, 1), requests},
		"uploads on a small port": {stalledUpload("PUT /cache/a/b", 1<<20, 1), connections},
		"JSON bodies":             {stalledUpload("POST /v1/publish", 16<<20, 0), nil},
		"downloads":               {stall{text: "GET /cache/redis/large" + head + "\r\n"}, requests},
		"idle connections":        {stall{text: "GET /v1/codes" + head + "\r\n"}, connections},
		"watches":                 {stall{text: "GET /v1/watch" + head + "\r\n"}, connections},
		"Redis values":            {stall{true, "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$99999\r\n"}, requests},
		"Redis keys":              {stall{true, "*2\r\n$3\r\nGET\r\n$9999\r\n"}, requests},
		"Redis downloads":         {stall{true, "GET large\r\n"}, requests},
		"idle Redis connections":  {stall{true, ""}, connections},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, _ := guarded(t, 1, append(test.flags, "--stall-timeout", "2m")...) // longer than the test's patience
			n := c.Nodes[0]
			put(t, n, "/cache/redis/large", bytes.Repeat([]byte("x"), 16<<20))
			for range 2 * most {
				test.start(t, n)
			}
			time.Sleep(500 * time.Millisecond) // a test that asked before they had their places would prove nothing
			testcluster.Eventually(t, func() error { return servesAll(t, n) })
		})
	}
}

func TestOnlyTheSlowestAreDroppedAndOnlyForOthers(t *testing.T) {
	t.Parallel()
	c, _ := guarded(t, 1, "--max-requests", "2")
	n := c.Nodes[0]
	const size = 64 << 10
	finish := func(l *line, left int) {
		t.Helper()
		if a := l.say("%s", noise(left)).answer(); a.status != http.StatusOK {
			t.Errorf("a slow upload: %+v", a)
		}
	}
	// The older request keeps up, at 10 KiB a second.
	steady, stalled := hold(t, n, "PUT /cache/a/steady", size), hold(t, n, "PUT /cache/a/stalled", size)
	for range 20 {
		time.Sleep(100 * time.Millisecond)
		steady.say("%s", noise(1<<10))
	}
	eventuallyServes(t, n, "POST /v1/report")
	if a := stalled.answer(); a.Reason != artifact.Unavailable || !strings.Contains(a.Message, "slowest") {
		t.Errorf("the stalled upload: %+v", a)
	}
	time.Sleep(1500 * time.Millisecond) // with room to spare, it may lag past the grace
	eventuallyServes(t, n, "POST /v1/report")
	finish(steady, size-20<<10)
}

func TestASlowReaderGetsItsWholeAnswer(t *testing.T) {
	t.Parallel()
	c, _ := guarded(t, 1, "--stall-timeout", "3s")
	n, data := c.Nodes[0], noise(8<<20)
	put(t, n, "/cache/a/b", data)
	response, err := http.ReadResponse(dialNarrow(t, n.Address).say("GET /cache/a/b"+head+"\r\n").in, nil)
	must(t, err)
	defer response.Body.Close()
	var got bytes.Buffer
	for range 40 { // for longer than the timeout, at 40 KiB a second
		_, err := io.CopyN(&got, response.Body, 4<<10)
		must(t, err)
		time.Sleep(100 * time.Millisecond)
	}
	if _, err := io.Copy(&got, response.Body); !bytes.Equal(got.Bytes(), data) {
		t.Errorf("got %d of %d bytes, %v", got.Len(), len(data), err)
	}
}

func TestLargeAnswersAreNotKeptForClientsThatDoNotRead(t *testing.T) {
	t.Parallel()
	c, admin := guarded(t, 1, "--stall-timeout", "3m")
	n := c.Nodes[0]
	p, open := publication(t, "m", []byte("program"))
	p.Entries = slices.Repeat(p.Entries, 2000) // about 1 MiB of JSON
	for i := range p.Entries {
		p.Entries[i].Backend = fmt.Sprint(i)
	}
	_, err := admin.Publish(t.Context(), p, open)
	must(t, err)
	request := "GET /v1/codes/" + p.Code.Hash.String() + head + "\r\n"
	stalled := func() (*line, io.Reader) {
		l := dialNarrow(t, n.Address).say("%s", request)
		response, err := http.ReadResponse(l.in, nil) //nolint:bodyclose // its connection is closed
		must(t, err)
		return l, response.Body
	}
	first, body := stalled()
	time.Sleep(4 * time.Second) // past the grace
	for range 64 {
		stalled()
	}
	must(t, first.SetDeadline(time.Now().Add(testcluster.Patience)))
	if size, err := io.Copy(io.Discard, body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the first client got %d bytes, %v", size, err)
	}
	state, err := admin.State(t.Context(), p.Code.Hash)
	if must(t, err); len(state.Entries) != len(p.Entries) {
		t.Errorf("a client that reads got %d entries", len(state.Entries))
	}
}

func TestStalledArgumentsGiveWayToALongHeader(t *testing.T) {
	t.Parallel()
	c, _ := guarded(t, 1, "--stall-timeout", "2m")
	n, key := c.Nodes[0], strings.Repeat("k", 60_000)
	command := stall{true, "*100\r\n$4\r\nMGET\r\n" + strings.Repeat("$60000\r\n"+key+"\r\n", 60)}
	first := command.start(t, n)
	time.Sleep(3 * time.Second) // past the grace, and so that it lags most
	for range 9 {               // nine of them fit
		command.start(t, n)
	}
	must(t, first.closes())
	testcluster.Eventually(t, func() error {
		if a := ask(t, n, "GET /v1/codes", nil, append(bearer(root), "Padding", key)...); a.status != http.StatusOK {
			return &a.Refusal
		}
		return nil
	})
}

func TestUploadsPastTheBuffersArriveWhole(t *testing.T) {
	t.Parallel()
	c, admin := guarded(t, 1)
	n := c.Nodes[0]
	for range 100 {
		hold(t, n, "PUT /cache/a/stalled", 1<<20)
	}
	for _, data := range [][]byte{noise(40 << 10), noise(3 << 20), bytes.Repeat([]byte("x"), 400<<10)} {
		path := "/cache/a/cas/" + artifact.Sum(data).String() // the node checks the digest
		if a := send(t, n, "PUT "+path, -1, bytes.NewReader(data), bearer(root)...); a.status != http.StatusOK {
			t.Errorf("%d bytes: %+v", len(data), a)
		}
		p, open := publication(t, fmt.Sprint("m", len(data)), append(data, 0))
		_, err := admin.Publish(t.Context(), p, open)
		must(t, err)
	}
}

func TestAThousandStalledClientsTakeLittleMemory(t *testing.T) {
	t.Parallel()
	const clients = 1000
	for name, s := range map[string]stall{
		"uploads":          stalledUpload("PUT /cache/a/b", 512<<10, 500<<10),
		"downloads":        {text: "GET /cache/redis/large" + head + "Range: bytes=1-\r\n\r\n"},
		"packed downloads": {text: "GET /cache/redis/packed" + head + "\r\n"},
	} {
		t.Run(name, func(t *testing.T) { // one at a time, for the sake of the test's own descriptors
			c, _ := guarded(t, 1)
			n := c.Nodes[0]
			put(t, n, "/cache/redis/large", noise(4<<20))
			put(t, n, "/cache/redis/packed", bytes.Repeat([]byte("x"), 512<<10))
			idle := memory(t, n, "VmHWM")
			for range clients {
				s.start(t, n)
			}
			time.Sleep(time.Second)
			testcluster.Eventually(t, func() error { return servesAll(t, n) })
			peak := memory(t, n, "VmHWM")
			t.Logf("the node grew from %d MiB to %d MiB", idle>>20, peak>>20)
			if peak > 15*idle { // about 400 MiB; a ratio, as the race detector multiplies both
				t.Error("that is too much")
			}
		})
	}
}
