package ops_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	pb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/reapitest"
	"github.com/artifactd/artifactd/internal/testing/testbucket"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

// scrape returns a node's own series, without their prefix.
func scrape(t *testing.T, n *testcluster.Node) map[string]float64 {
	t.Helper()
	_, body := ask(t, http.MethodGet, n.URL()+"/metrics", "")
	series := map[string]float64{}
	for _, m := range regexp.MustCompile(`(?m)^artifactd_(.*) (\S+)$`).FindAllStringSubmatch(string(body), -1) {
		value, err := strconv.ParseFloat(m[2], 64)
		must(t, err)
		series[m[1]] = value
	}
	return series
}

// expect waits for series to have these values.
func expect(t *testing.T, n *testcluster.Node, want map[string]float64) {
	t.Helper()
	testcluster.Eventually(t, func() error {
		got := scrape(t, n)
		for name, value := range want {
			if seen, found := got[name]; !found || seen != value {
				return fmt.Errorf("%s is %v (present: %t), want %v", name, seen, found, value)
			}
		}
		return nil
	})
}

func TestWorkersReportHitsMissesAndTimeSaved(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, 1, "--allow-remote").Nodes[0]
	model := onnxtest.New()
	path := model.Output(model.Op("Relu", model.Input("x", artifact.Float32, "n")), artifact.Float32).Save(t)
	input := func(size int64) []artifact.Tensor {
		return []artifact.Tensor{{DType: artifact.Float32, Shape: []int64{size}, Data: make([]byte, 4*size)}}
	}
	misses := func(reason string) string { return `misses_total{client="worker",reason="` + reason + `"}` }
	w := testworker.New(t, n.URL())

	w.StartRun(input(4), path, "--repeat", "3").Report()
	expect(t, n, map[string]float64{misses("absent"): 1, `hits_total{client="worker"}`: 0})

	list, err := n.Client().List(t.Context())
	must(t, err)
	state, err := n.Client().State(t.Context(), list[0].Code)
	must(t, err)
	seconds := state.Entries[0].CompileSeconds
	if seconds <= 0 {
		t.Fatalf("the entry took %v s to compile", seconds)
	}
	w.StartRun(input(4), path, "--repeat", "3").Report() // one compile avoided, however many calls
	w.StartRun(input(4), list[0].Code.String(), "--remote").Report()
	expect(t, n, map[string]float64{
		`hits_total{client="worker"}`: 1, `compile_seconds_saved_total{client="worker"}`: seconds,
		`hits_total{client="remote"}`: 1, `compile_seconds_saved_total{client="remote"}`: seconds,
	})

	w.StartRun(input(5), path, "--run-only").Expect(3, "")
	w.Do("invalidate", path)
	w.StartRun(input(4), path, "--run-only").Expect(3, "")
	foreign := sketch(t, "foreign", 1)
	foreign.Entries[0].Target.Arch = "s390x"
	publish(t, n.Client(), foreign)
	w.StartRun(input(0), "foreign", "--run-only").Expect(3, "")
	expect(t, n, map[string]float64{misses("absent"): 1, misses("guards"): 1, misses("invalidated"): 1, misses("target"): 1})

	t.Run("a report that is never answered does not hold the worker", func(t *testing.T) {
		target, err := url.Parse(n.URL())
		must(t, err)
		proxy, reported := httputil.NewSingleHostReverseProxy(target), make(chan struct{})
		deaf := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/v1/report" {
				proxy.ServeHTTP(w, r)
				return
			}
			close(reported)
			<-t.Context().Done()
		}))
		t.Cleanup(deaf.Close)
		testworker.New(t, deaf.URL).StartRun(input(4), path).Report()
		<-reported
	})
}

func TestReadsOfObjectsAreCountedByClient(t *testing.T) {
	t.Parallel()
	redis := testcluster.FreeAddress(t)
	n := testcluster.Start(t, 1, "--redis", redis, "--grpc", testcluster.FreeAddress(t)).Nodes[0]
	ask(t, http.MethodPut, n.URL()+"/cache/bazel/ac/"+reapitest.Digest("there").GetHash(), "")
	cache := reapitest.Dial(t, reapitest.Address(n))
	for _, action := range []string{"there", "absent"} {
		_, _ = cache.GetActionResult(t.Context(), &pb.GetActionResultRequest{ActionDigest: reapitest.Digest(action)}) // the metrics tell
	}
	ask(t, http.MethodPut, n.URL()+"/cache/n/there", "x")
	for _, agent := range []string{"ccache/4.7.5", "bazel/7.4.1", "artifactd-torch/0.1", "made/1", "up/2"} {
		ask(t, http.MethodGet, n.URL()+"/cache/n/there", "", "User-Agent", agent)
	}
	ask(t, http.MethodGet, n.URL()+"/cache/n/absent", "", "User-Agent", "ccache/4.7.5")
	conn, err := net.Dial("tcp", redis)
	must(t, err)
	defer conn.Close()
	for _, command := range [][]string{{"SET", "k", "v"}, {"GET", "k"}, {"MGET", "k", "a", "b"}, {"get"}, {"NONE"}, {"QUIT"}} {
		fmt.Fprintf(conn, "*%d\r\n", len(command))
		for _, word := range command {
			fmt.Fprintf(conn, "$%d\r\n%s\r\n", len(word), word)
		}
	}
	_, err = io.ReadAll(conn)
	must(t, err)

	for body, want := range map[string]int{
		`{"client":"torch","seconds_saved":12.5}`:       http.StatusOK,
		`{"client":"new","misses":{"newer":2}}`:         http.StatusOK,
		`{"client":"torch","hits":5,"misses":{"a":-1}}`: http.StatusBadRequest,
		`{"client":"torch","seconds_saved":1e300}`:      http.StatusBadRequest,
		strings.Repeat(" ", 1<<20) + `{"hits":1}`:       http.StatusRequestEntityTooLarge,
	} {
		if status, answer := ask(t, http.MethodPost, n.URL()+"/v1/report", body); status != want {
			t.Errorf("the report %.60s got %d %s, want %d", body, status, answer, want)
		}
	}
	checkManual(t, n)
	expect(t, n, map[string]float64{
		`hits_total{client="ccache"}`: 1, `hits_total{client="bazel"}`: 2, `hits_total{client="torch"}`: 1, `hits_total{client="other"}`: 2,
		`hits_total{client="redis"}`: 2, `misses_total{client="redis",reason="absent"}`: 2,
		`misses_total{client="ccache",reason="absent"}`: 1, `misses_total{client="other",reason="other"}`: 2,
		`compile_seconds_saved_total{client="torch"}`:                                  12.5,
		`request_duration_seconds_count{route="GET /cache/",status="200"}`:             5,
		`request_duration_seconds_count{route="POST /v1/report",status="400"}`:         2,
		`misses_total{client="bazel",reason="absent"}`:                                 1,
		`grpc_call_duration_seconds_count{method="GetActionResult",status="NotFound"}`: 1,
		`redis_command_duration_seconds_count{command="GET",status="ok"}`:              1,
		`redis_command_duration_seconds_count{command="GET",status="error"}`:           1,
		`redis_command_duration_seconds_count{command="other",status="error"}`:         1,
	})

	series := len(scrape(t, n))
	for i := range 20 {
		ask(t, fmt.Sprint("M", i), fmt.Sprint(n.URL(), "/nowhere/", i), "")
		ask(t, http.MethodGet, fmt.Sprint(n.URL(), "/cache/n", i, "/k"), "", "User-Agent", fmt.Sprint(i))
	}
	const histogram = 19 // its buckets, sum and count
	if grown := len(scrape(t, n)) - series; grown > histogram {
		t.Errorf("made-up methods, paths and clients added %d series", grown)
	}
}

func TestMetricsShowEvictionsRepairsAndLostPeers(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3, "--max-size", "1MiB")
	leader, follower := c.Leader(), c.Followers()[0]
	content := make([]byte, 400<<10)
	for i := range 4 {
		_, _ = rand.Read(content)
		must(t, leader.Client().PutObject(t.Context(), "n", fmt.Sprint(i), bytes.NewReader(content), int64(len(content))))
	}
	expect(t, follower, map[string]float64{`stored_items{kind="object"}`: 2, "blobs_lacking": 0, "ready": 1, "max_size_bytes": 1 << 20})
	testcluster.Eventually(t, func() error {
		var evicted float64
		for _, n := range c.Nodes { // whichever led
			evicted += scrape(t, n)["evictions_total"]
		}
		if evicted != 2 {
			return fmt.Errorf("%v evictions, want 2", evicted)
		}
		return nil
	})

	must(t, os.Truncate(filepath.Join(follower.Dir, "blobs", artifact.Sum(content).String()), 1000))
	if _, body := ask(t, http.MethodGet, follower.URL()+"/cache/n/3", ""); !bytes.Equal(body, content) {
		t.Errorf("the damaged object came as %d other bytes", len(body))
	}
	expect(t, follower, map[string]float64{"blob_repairs_total": 1})

	follower = c.Followers()[0]
	peer := `{peer="` + follower.ID + `"}`
	expect(t, c.Leader(), map[string]float64{"is_leader": 1, "peer_up" + peer: 1, "replication_lag_entries" + peer: 0})
	testbucket.UseStaticCredentials()
	tiered := testcluster.New(t).Add("--s3", "s3://bucket", "--s3-endpoint", "http://"+testcluster.FreeAddress(t)) // which is down
	tiered.Start()
	tiered.WaitLog("export ARTIFACT_SERVER")
	checkAlerts(t, append(checkManual(t, c.Leader()), checkManual(t, tiered)...))
	follower.Kill()
	expect(t, c.Leader(), map[string]float64{"peer_up" + peer: 0})
	leader = c.Leader()
	c.Followers()[0].Kill()
	expect(t, leader, map[string]float64{"has_leader": 0, "ready": 0, "is_leader": 0})
}

// checkManual holds the manual to a node's metrics, which it returns.
func checkManual(t *testing.T, n *testcluster.Node) []byte {
	_, served := ask(t, http.MethodGet, n.URL()+"/metrics", "")
	problems, err := promlint.New(bytes.NewReader(served)).Lint()
	if err != nil || len(problems) > 0 {
		t.Errorf("Prometheus's linter: %v, %v", problems, err)
	}
	manual, err := os.ReadFile("../../docs/reference/metrics.md")
	must(t, err)
	for _, m := range regexp.MustCompile(`# TYPE artifactd_(\w+)`).FindAllSubmatch(served, -1) {
		if !regexp.MustCompile("`" + string(m[1]) + "[`{]").Match(manual) {
			t.Errorf("docs/reference/metrics.md lacks the metric %s", m[1])
		}
	}
	return served
}

// checkAlerts holds the alert rules to the metrics of a leader.
func checkAlerts(t *testing.T, served []byte) {
	rules, err := os.ReadFile("../../deploy/prometheus/alerts.yml")
	must(t, err)
	for _, name := range regexp.MustCompile(`artifactd_\w+`).FindAll(rules, -1) {
		if !regexp.MustCompile(`(?m)^` + string(name) + `[ {]`).Match(served) {
			t.Errorf("an alert uses %s, which is not served", name)
		}
	}
}
