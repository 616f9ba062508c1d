// Package scopes_test measures what a look-up through a shared scope costs:
//
//	go test ./bench/scopes -bench . -benchtime 2000x
package scopes_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

const digits = "../../examples/digits/"

// lists are one scope that has everything, and the same behind another.
var lists = [2]string{"main", "pr,main"}

// fill returns a node with a model and an object in main. The other scope has invalidated something,
// so that the node has to check whether that hides main's entries.
func fill(t testing.TB) *testcluster.Node {
	node := testcluster.Start(t, 1).Nodes[0]
	w := testworker.New(t, node.URL())
	w.Do("load", digits+"digits.onnx", "--scope", "main", "--depends", "library")
	w.Do("invalidate", "another", "--scope", "pr")
	testcluster.Must(t, node.Client(client.WithScope("main")).PutObject(t.Context(), "build", "key", bytes.NewReader(make([]byte, 4096)), 4096))
	return node
}

var lookUps = map[string]func(testing.TB, *client.Client){
	"code": func(t testing.TB, c *client.Client) {
		state, err := c.Timeline(t.Context(), "digits", 0)
		if err != nil || len(state.Entries) == 0 {
			t.Fatalf("no entries: %v", err)
		}
	},
	"object": func(t testing.TB, c *client.Client) {
		body, _, err := c.OpenObject(t.Context(), "build", "key", client.Local)
		testcluster.Must(t, err)
		defer body.Close()
		_, err = io.Copy(io.Discard, body)
		testcluster.Must(t, err)
	},
}

// TestASecondScopeAddsNoRequest counts requests in a proxy. With -v it prints the counts.
func TestASecondScopeAddsNoRequest(t *testing.T) {
	var requests atomic.Int64
	target, err := url.Parse(fill(t).URL())
	testcluster.Must(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		forward.ServeHTTP(w, r)
	}))
	defer proxy.Close()
	compare := func(name string, do func(list string)) {
		var counts [2]int64
		for i, list := range lists {
			do(list)
			counts[i] = requests.Swap(0)
		}
		if t.Logf("%s: %v requests through %q", name, counts, lists); counts[0] == 0 || counts[1] > counts[0] {
			t.Fail()
		}
	}
	compare("a run with an empty cache", func(list string) {
		testworker.New(t, proxy.URL).Do("run", "digits", "--input", digits+"seven.npy", "--run-only", "--scope", list)
	})
	for name, lookUp := range lookUps {
		compare(name, func(list string) {
			c, err := client.New([]string{proxy.URL}, client.WithScope(list))
			testcluster.Must(t, err)
			defer c.Close()
			lookUp(t, c)
		})
	}
}

// BenchmarkLookUp alternates between the lists, and gives the median time of each.
func BenchmarkLookUp(b *testing.B) {
	node := fill(b)
	clients := [2]*client.Client{node.Client(client.WithScope(lists[0])), node.Client(client.WithScope(lists[1]))}
	for name, lookUp := range lookUps {
		b.Run(name, func(b *testing.B) {
			var times [2][]time.Duration
			for b.Loop() {
				for i, c := range clients {
					began := time.Now()
					lookUp(b, c)
					times[i] = append(times[i], time.Since(began))
				}
			}
			median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[len(times[i])/2].Seconds() * 1e6 }
			b.ReportMetric(median(0), "one-scope-µs")
			b.ReportMetric(median(1), "two-scopes-µs")
			b.ReportMetric(median(1)/median(0), "ratio")
			b.ReportMetric(0, "ns/op")
		})
	}
}
