// Package metrics serves a node's metrics to Prometheus.
package metrics

import (
	"context"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/artifactd/artifactd/internal/service"
)

const (
	prefix     = "artifactd_"
	maxScrapes = 32 // at once
)

// Metrics holds the metrics of one node.
type Metrics struct {
	seconds, redisSeconds *prometheus.HistogramVec
	grpcSeconds           *prometheus.HistogramVec
	callSeconds           *prometheus.HistogramVec
	models                modelLabels
	inFlight              prometheus.Gauge
	handler               http.Handler
}

// New returns the metrics of a node.
func New(health service.Health) *Metrics {
	m := &Metrics{
		seconds:      newDurations("request_duration_seconds", "The time to answer an HTTP request in full.", "route", "status"),
		redisSeconds: newDurations("redis_command_duration_seconds", "The time to read and run a Redis command.", "command", "status"),
		grpcSeconds:  newDurations("grpc_call_duration_seconds", "The time to answer a gRPC call in full.", "method", "status"),
		callSeconds:  newDurations("model_call_duration_seconds", "The time to serve a remote call, with its wait for a worker.", "model", "status"),
		models:       modelLabels{known: map[string]bool{}},
		inFlight:     prometheus.NewGauge(prometheus.GaugeOpts{Name: prefix + "requests_in_flight", Help: "HTTP requests in progress, watches included."}),
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		nodeCollector{health}, m.seconds, m.redisSeconds, m.grpcSeconds, m.callSeconds, m.inFlight,
	)
	m.handler = promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
	return m
}

// Serve answers a scrape.
func (m *Metrics) Serve(w http.ResponseWriter, r *http.Request) error {
	m.handler.ServeHTTP(w, r)
	return nil
}

// nodeCollector exports the counters that the node keeps itself.
type nodeCollector struct{ health service.Health }

// Describe declares nothing, since what is collected depends on the node's role.
func (nodeCollector) Describe(chan<- *prometheus.Desc) {}

func (c nodeCollector) Collect(out chan<- prometheus.Metric) {
	gauge, counter := sample(out, prometheus.GaugeValue), sample(out, prometheus.CounterValue)
	v := c.health.Vitals()

	for _, t := range v.Lookups {
		counter("hits_total", "Look-ups that found something.", float64(t.Hits), "client", t.Client)
		counter("compile_seconds_saved_total", "What the hits once took to compile.", t.SecondsSaved, "client", t.Client)
		for cause, count := range t.Misses {
			counter("misses_total", "Look-ups that found nothing.", float64(count), "client", t.Client, "reason", string(cause))
		}
	}

	gauge("build_info", "The node's ID and version.", 1, "node", v.ID, "version", v.Version)
	gauge("ready", "Whether /readyz succeeds.", number(v.Ready))
	gauge("has_leader", "Whether the node knows a leader.", number(v.HasLeader))
	gauge("is_leader", "Whether the node leads.", number(v.Role == "leader"))
	gauge("raft_term", "The Raft term, which rises with each election.", float64(v.Term))
	gauge("raft_log_bytes", "The size of the Raft log.", float64(v.LogSize))
	gauge("revision", "The last change that the node has applied.", float64(v.Revision))

	for kind, count := range map[string]int64{"code": v.Usage.Codes, "entry": v.Usage.Entries, "object": v.Usage.Objects, "blob": v.Usage.Blobs} {
		gauge("stored_items", "What the store holds.", float64(count), "kind", kind)
	}
	gauge("stored_bytes", "The bytes that --max-size limits.", float64(v.Usage.Bytes))
	gauge("max_size_bytes", "The value of --max-size, or 0.", float64(v.MaxSize))
	gauge("disk_free_bytes", "Free space on the data folder's disk.", float64(v.DiskFree))
	gauge("disk_size_bytes", "The size of the data folder's disk.", float64(v.DiskTotal))
	counter("evictions_total", "Objects and entries that this node evicted as leader.", float64(v.Evictions))
	gauge("blobs_lacking", "Blobs of which this node has no good copy.", float64(v.Lacking))
	counter("blob_fetches_total", "Blobs fetched from peers.", float64(v.Fetches))
	counter("blob_repairs_total", "Damaged copies of blobs that were replaced.", float64(v.Repairs))

	if b := v.Bucket; b != nil {
		gauge("bucket_up", "Whether the bucket answered the node's last check.", number(b.Up))
		counter("bucket_uploaded_bytes_total", "Bytes of blobs written to the bucket.", float64(b.Uploaded))
		counter("bucket_downloaded_bytes_total", "Bytes of blobs read from the bucket.", float64(b.Downloaded))
		gauge("bucket_lacking_blobs", "Large blobs of which the bucket has no good copy.", float64(b.Unplaced))
		gauge("bucket_unsaved_seconds", "On the leader, the age of the oldest change that the saved index may lack.", b.UnsavedSeconds)
	}

	if v.Role != "leader" {
		return
	}
	for _, peer := range c.health.Survey(context.Background()) {
		gauge("peer_up", "Whether a member answers the leader.", number(peer.Reachable), "peer", peer.ID)
		if peer.Reachable {
			gauge("replication_lag_entries", "Log entries that the leader has applied and a member has not.", float64(peer.Lag), "peer", peer.ID)
		}
	}
}

// sample returns a function that sends one value. Its labels alternate names and values.
func sample(out chan<- prometheus.Metric, kind prometheus.ValueType) func(name, help string, value float64, labels ...string) {
	return func(name, help string, value float64, labels ...string) {
		fixed := prometheus.Labels{}
		for i := 0; i < len(labels); i += 2 {
			fixed[labels[i]] = labels[i+1]
		}
		desc := prometheus.NewDesc(prefix+name, help, nil, fixed)
		metric, err := prometheus.NewConstMetric(desc, kind, value)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	}
}

func number(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
