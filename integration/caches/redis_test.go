package caches_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// A line is a bare connection, for input that no client library would send.
type line struct {
	t    *testing.T
	conn net.Conn
	in   *bufio.Reader
}

func dial(t *testing.T, n *testcluster.Node) *line { return dialAddress(t, redisAddress(n)) }

func dialAddress(t *testing.T, address string) *line {
	t.Helper()
	var conn net.Conn
	testcluster.Eventually(t, func() (err error) {
		conn, err = net.Dial("tcp", address)
		return err
	})
	t.Cleanup(func() { _ = conn.Close() })
	return &line{t, conn, bufio.NewReader(conn)}
}

func encode(args ...string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "*%d\r\n", len(args))
	for _, arg := range args {
		fmt.Fprintf(&text, "$%d\r\n%s\r\n", len(arg), arg)
	}
	return text.String()
}

func (l *line) send(raw string) {
	l.t.Helper()
	must(l.t, l.conn.SetDeadline(time.Now().Add(testcluster.Patience)))
	_, err := io.WriteString(l.conn, raw)
	must(l.t, err)
}

// reply returns the next reply, with a string's length left out and spaces between an array's members.
func (l *line) reply() string {
	l.t.Helper()
	head, err := l.in.ReadString('\n')
	must(l.t, err)
	head = strings.TrimSuffix(head, "\r\n")
	n, _ := strconv.Atoi(head[1:])
	switch {
	case head[0] == '$' && n >= 0:
		body := make([]byte, n+2)
		_, err := io.ReadFull(l.in, body)
		must(l.t, err)
		return "$" + strings.TrimSuffix(string(body), "\r\n")
	case head[0] == '%':
		n *= 2
	case head[0] != '*':
		n = 0
	}
	for range n {
		head += " " + l.reply()
	}
	return head
}

func (l *line) do(args ...string) string {
	l.t.Helper()
	l.send(encode(args...))
	return l.reply()
}

// want checks a reply; of an error, only its start.
func (l *line) want(reply string, args ...string) {
	l.t.Helper()
	if got := l.do(args...); got != reply && (reply[0] != '-' || !strings.HasPrefix(got, reply)) {
		l.t.Fatalf("%.60q: got %.200q, want %.200q", args[:min(len(args), 6)], got, reply)
	}
}

func TestRedisKeysAndValuesAreAnyBytes(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	writer, reader := dial(t, c.Nodes[0]), dial(t, c.Nodes[1])
	keys := []string{"", "\x00\xff\r\n", "sha256:" + hash("\x00\xff\r\n"), "a/b", strings.Repeat("k", 64<<10)}
	value := func(i int) string { return noise(byte(i), i*i*i*20_000) }
	for i, key := range keys {
		writer.want("+OK", "SET", key, value(i))
	}
	for i, key := range keys {
		reader.want("$"+value(i), "GET", key)
	}
	reader.want("$"+value(4)[300_000:900_001], "GETRANGE", keys[4], "300000", "900000")
	reader.want("*3 $ $-1 $"+value(1), "MGET", "", "absent", keys[1])
	folder{t, c.Nodes[2].URL()}.holds("/cache/redis/a/b", value(3))

	reader.want("+OK", "SELECT", "3")
	reader.want("$-1", "GET", "a/b")
	reader.want("+OK", "SET", "a/b", "third")
	folder{t, c.Nodes[2].URL()}.holds("/cache/redis-3/a/b", "third")
}

func TestAValueInMemoryIsNeverServedOnceItHasChanged(t *testing.T) {
	t.Parallel()
	l := dial(t, start(t, 1).Nodes[0])
	for _, step := range [][]string{{"$1", "SET", "k", "1"}, {"$2", "SET", "k", "2"}, {"$-1", "DEL", "k"}, {"$2", "SET", "k", "2"}} {
		l.do(step[1:]...)
		l.want(step[0], "GET", "k")
		l.want(step[0], "GET", "k")
	}
	l.want(":1", "PEXPIRE", "k", "150")
	for expiry, over := time.Now().Add(151*time.Millisecond), false; !over; {
		if over = time.Now().After(expiry); l.do("GET", "k") != "$-1" && over {
			t.Fatal("an expired value was served")
		}
	}
}

func TestRedisKeysExpireOnEveryNodeAndAcrossARestart(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	l := dial(t, c.Nodes[0])
	l.want("+OK", "SETEX", "long", "1000", "v")
	l.want("+OK", "SET", "short", noise(1, 600<<10), "PX", "300")
	waitForObjects(t, c, 1)
	for _, n := range c.Nodes {
		n.Kill()
	}
	c.StartAll()
	l = dial(t, c.Nodes[1])
	l.want("*2 $-1 $v", "MGET", "short", "long")
	if left, _ := strconv.Atoi(l.do("PTTL", "long")[1:]); left < 500_000 || left > 999_700 {
		t.Errorf("%d ms are left of 1000 s", left)
	}
}

func TestRedisConnectionOutlastsTheLeaderAndTheQuorum(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	leader, followers := c.Leader(), c.Followers()
	l, large := dial(t, followers[0]), noise(1, 200<<10)
	l.want("+OK", "SET", "before", "1")
	leader.Kill()
	if began, reply := time.Now(), l.do("SET", "during", large); reply != "+OK" {
		if held := time.Since(began); held < 2*time.Second || !strings.HasPrefix(reply, "-LOADING ") {
			t.Fatalf("a write during the election got %q after %v", reply, held)
		}
		c.Leader() // on a loaded machine, the election may outlast the wait of a write
		testcluster.Eventually(t, followers[0].Ready)
		l.want("+OK", "SET", "during", large)
	}

	followers[1].Kill()
	l.want("-LOADING ", "SET", "lost", "1")
	l.want("-LOADING ", "SET", "lost", large, "EX", "10")
	l.want("-LOADING ", "DEL", "absent")
	l.want("*3 $1 $-1 $"+large, "MGET", "before", "absent", "during")
	l.want("$-1", "GET", "absent")

	c.StartAll()
	l.want("+OK", "SET", "after", "1")
	followers[0].Stop() // an open connection does not hold it up
	if _, err := l.in.ReadByte(); err == nil {
		t.Error("a stopped node sent more")
	}
}

func TestRedisRefusalsLeaveTheConnectionInStep(t *testing.T) {
	t.Parallel()
	node := start(t, 1, "--max-size", "2MiB").Nodes[0]
	l, large := dial(t, node), noise(1, 1<<20)
	l.want("-ERR unknown command", "HSET", "k", "field", large)
	l.want(`-ERR unknown command "a\r\n+OK"`, "a\r\n+OK")
	l.want("-ERR wrong number of arguments for 'get'", "GET", "a", "b")
	l.want("-ERR syntax error", "SET", "k", large, "EX")
	l.want("-ERR apart from a value", "SET", large[:64<<10+1], "v")
	l.want("-ERR apart from a value", append([]string{"MGET"}, strings.Fields(strings.Repeat(strings.Repeat("k", 1000)+" ", 4200))...)...)
	l.want("-LOADING the object is larger than the store's --max-size", "SET", "k", large+large+large)
	l.want("-NOPROTO", "HELLO", "4")
	l.send("\r\n*0\r\nset k v\nGET k\r\n")
	if got := l.reply() + l.reply(); got != "+OK$v" {
		t.Errorf("inline commands gave %q", got)
	}

	cut := dial(t, node)
	cut.send(encode("SET", "k", large)[:900<<10])
	must(t, cut.conn.(*net.TCPConn).CloseWrite())
	if rest, _ := io.ReadAll(cut.in); len(rest) > 0 {
		t.Errorf("a value that was cut short gave %q", rest)
	}
	l.want("$v", "GET", "k")
	if uploads, err := os.ReadDir(filepath.Join(node.Dir, "uploads")); err != nil || len(uploads) > 0 {
		t.Errorf("refused values are still on the disk: %v, %v", uploads, err)
	}
}

func TestRedisClosesOnInputThatIsNotItsProtocol(t *testing.T) {
	t.Parallel()
	node := start(t, 1).Nodes[0]
	for input, cause := range map[string]string{
		"*65537\r\n":                     "number of arguments",
		"*-2\r\n":                        "number of arguments",
		"*1\r\n$9223372036854775807\r\n": "length of an argument",
		"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$536870913\r\n": "length of an argument",
		"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$1\r\nvv\r\n":   "longer than it says",
		"*1\r\n:1\r\n":                       "expected '$'",
		"SET k \"v w\"\r\n":                  "quotes",
		"POST / HTTP/1.1\r\n\r\nSET k v\r\n": "not HTTP",
		strings.Repeat("x", 16<<10):          "a line has over",
	} {
		l := dial(t, node)
		l.send(input)
		if all, _ := io.ReadAll(l.in); !strings.HasPrefix(string(all), "-ERR Protocol error") || !strings.Contains(string(all), cause) || strings.Count(string(all), "\n") != 1 {
			t.Errorf("%.40q gave %q, want one error about %q", input, all, cause)
		}
	}
	dial(t, node).want(":0", "EXISTS", "k")
}

func TestANodeWarnsOnceOfTritonsOwnRedisBackend(t *testing.T) {
	t.Parallel()
	n := start(t, 1).Nodes[0]
	l := dial(t, n)
	warnings := func() int { return strings.Count(n.Log(), "artifactd.triton:Backend") }
	if l.want("*1 $-1", "MGET", "other"); warnings() != 0 {
		t.Error("the node took another client for Triton")
	}
	for range 2 {
		l.want("*1 $-1", "MGET", "triton:KEY:__grp__add.json")
	}
	if warnings() != 1 {
		t.Errorf("the node warned %d times", warnings())
	}
}
