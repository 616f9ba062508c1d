// Package stats holds the figures that a node reports about itself.
package stats

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/artifactd/artifactd/artifact"
)

// The most that one report may add. They keep a faulty client from overflowing a count.
const (
	maxCount   = 1 << 30
	maxSeconds = 1e7
)

const other = "other"

// A value that is not listed counts as the last one, so keep other last.
var (
	clients = [...]string{"worker", "remote", "torch", "jax", "triton", "folder", "bazel", "sccache", "ccache", "go", "redis", other}
	causes  = [...]artifact.MissCause{
		artifact.MissAbsent, artifact.MissInvalidated, artifact.MissTarget, artifact.MissBackend,
		artifact.MissGuards, artifact.MissUnavailable, other,
	}
)

// agents maps words in a User-Agent to kinds of client. The first match counts.
var agents = [...]struct{ word, client string }{
	{"torch", "torch"}, {"bazel", "bazel"}, {"sccache", "sccache"}, {"opendal", "sccache"}, {"ccache", "ccache"}, {"go-http-client", "go"},
}

// ClientOf returns the kind of client that reads a namespace with a User-Agent.
func ClientOf(userAgent, namespace string) string {
	userAgent = strings.ToLower(userAgent)
	if strings.Contains(userAgent, "go-http-client") && (namespace == "ccache" || namespace == "sccache") {
		return namespace // artifactctl wrap reads on their behalf
	}
	for _, agent := range agents {
		if strings.Contains(userAgent, agent.word) {
			return agent.client
		}
	}
	return other
}

// Lookups counts hits and misses by kind of client. Kinds and causes come from fixed lists, so
// no client can grow the set of metrics. It is safe for concurrent use, and its zero value is ready.
type Lookups struct {
	clients [len(clients)]struct {
		hits, savedMillis atomic.Int64
		misses            [len(causes)]atomic.Int64
	}
}

func position[T comparable](list []T, item T) int {
	if i := slices.Index(list, item); i >= 0 {
		return i
	}
	return len(list) - 1
}

// Read counts one read of an object, which ended with err.
func (c *Lookups) Read(client string, err error) {
	counts := &c.clients[position(clients[:], client)]
	switch {
	case err == nil:
		counts.hits.Add(1)
	case errors.Is(err, artifact.ErrNotFound):
		counts.misses[position(causes[:], artifact.MissAbsent)].Add(1)
	default:
		counts.misses[position(causes[:], artifact.MissUnavailable)].Add(1)
	}
}

// Add counts all of a client's report, or refuses it.
func (c *Lookups) Add(tally artifact.Tally) error {
	valid := 0 <= tally.Hits && tally.Hits <= maxCount && 0 <= tally.SecondsSaved && tally.SecondsSaved <= maxSeconds
	for _, count := range tally.Misses {
		valid = valid && 0 <= count && count <= maxCount
	}
	if !valid {
		return artifact.Refuse(artifact.Invalid, "a report's counts are 0 to %d, and its seconds 0 to %.0f", maxCount, maxSeconds)
	}
	counts := &c.clients[position(clients[:], tally.Client)]
	counts.hits.Add(tally.Hits)
	counts.savedMillis.Add(int64(tally.SecondsSaved*1000 + 0.5))
	for cause, count := range tally.Misses {
		counts.misses[position(causes[:], cause)].Add(count)
	}
	return nil
}

// Totals returns a tally for every kind of client, with every cause. Zeros are
// included, since Prometheus sees no rate in a counter's first value.
func (c *Lookups) Totals() []artifact.Tally {
	totals := make([]artifact.Tally, len(clients))
	for i, client := range clients {
		counts := &c.clients[i]
		totals[i] = artifact.Tally{
			Client: client, Hits: counts.hits.Load(), SecondsSaved: float64(counts.savedMillis.Load()) / 1000,
			Misses: map[artifact.MissCause]int64{},
		}
		for j, cause := range causes {
			totals[i].Misses[cause] = counts.misses[j].Load()
		}
	}
	return totals
}
