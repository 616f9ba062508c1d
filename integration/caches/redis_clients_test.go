//go:build clients

package caches_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func TestRedisPy(t *testing.T) {
	t.Parallel()
	script, err := os.ReadFile("testdata/redis_job.py")
	must(t, err)
	for _, options := range []string{"/0?protocol=2", "/2?protocol=3"} {
		t.Run(options[3:], func(t *testing.T) {
			t.Parallel()
			p := newProject(t)
			shareAndSurvive(t, start(t, 3), func(through *testcluster.Node, version int) bool {
				url := "redis://user:secret@" + redisAddress(through) + options
				return p.run("python3", "-c", string(script), url, fmt.Sprint(version)) == "hit\n"
			})
		})
	}
}

func TestRepliesAreThoseOfRedis(t *testing.T) {
	t.Parallel()
	address := testcluster.FreeAddress(t)
	host, port, _ := strings.Cut(address, ":")
	server := newProject(t).command("redis-server", "--bind", host, "--port", port, "--save", "")
	must(t, server.Start())
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })

	ours, theirs := dial(t, start(t, 1).Nodes[0]), dialAddress(t, address)
	random := rand.New(rand.NewPCG(1, 2))
	for range 4000 {
		args := randomCommand(random)
		got, want := ours.do(args...), theirs.do(args...)
		if !alike(args[0], got, want) {
			t.Fatalf("%q: got %.200q, but Redis gives %.200q", args, got, want)
		}
	}
}

// alike allows for the wording of errors, the server's name and the time between two replies.
func alike(command, got, want string) bool {
	a, _ := strconv.ParseFloat(got[1:], 64)
	b, _ := strconv.ParseFloat(want[1:], 64)
	switch {
	case want[0] == '-' || command == "HELLO":
		return strings.Fields(got)[0] == strings.Fields(want)[0]
	case strings.HasSuffix(command, "TTL") && b > 0:
		return a > 0.9*b && a < 1.1*b
	}
	return got == want
}

func randomCommand(random *rand.Rand) (args []string) {
	choices := map[string][]string{
		"key":    {"a", "b", "", "\xff\x00"},
		"value":  {"", "x", "some longer value", "\r\n"},
		"time":   {"9000000", "50000000", "9000000", "0", "-5", "1.5", "+9", "x"},
		"moment": {"1", "4000000000000", "0"},
		"index":  {"0", "1", "5", "-1", "-3", "100", "-100", "9223372036854775807", "x"},
		"when":   {"NX", "xx", "KEEPTTL", "other"},
		"unit":   {"EX", "px"},
		"at":     {"EXAT", "PXAT"},
		"db":     {"0", "1", "-1", "x"},
		"resp":   {"2", "3", "4"},
	}
	forms := []string{
		"SET key value", "SET key value when", "SET key value when when", "SET key value unit time", "SET key",
		"SET key value unit time when", "SET key value when at moment", "SET key value unit", "SETNX key value",
		"SETEX key time value", "PSETEX key time value", "EXPIRE key time", "PEXPIRE key time", "PERSIST key",
		"DEL key key", "UNLINK key", "GET key", "get key", "GET key key", "MGET key key key", "EXISTS key key",
		"GETRANGE key index index", "GETRANGE key index index", "STRLEN key", "TTL key", "PTTL key",
		"PING", "PING value", "ECHO value", "SELECT db", "HELLO resp", "HELLO resp SETNAME n", "CLIENT GETNAME",
	}
	for word := range strings.FieldsSeq(forms[random.IntN(len(forms))]) {
		if among := choices[word]; among != nil {
			word = among[random.IntN(len(among))]
		}
		args = append(args, word)
	}
	return args
}
