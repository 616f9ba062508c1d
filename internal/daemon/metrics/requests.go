package metrics

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/artifactd/artifactd/internal/access"
)

// requests measures the requests of clients.
type requests struct {
	seconds, redisSeconds *prometheus.HistogramVec
	inFlight              prometheus.Gauge
}

func newRequests() *requests {
	durations := func(name, help string, labels ...string) *prometheus.HistogramVec {
		buckets := []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 60}
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: buckets}, labels)
	}
	return &requests{
		seconds:      durations("request_duration_seconds", "The time to answer an HTTP request in full.", "route", "status"),
		redisSeconds: durations("redis_command_duration_seconds", "The time to read and run a Redis command.", "command", "status"),
		inFlight:     prometheus.NewGauge(prometheus.GaugeOpts{Name: prefix + "requests_in_flight", Help: "HTTP requests in progress, watches included."}),
	}
}

// TimeRedis counts a command that ended with err. Its name is a known one, or empty.
func (m *Metrics) TimeRedis(command string, err error, took time.Duration) {
	status := "ok"
	if err != nil {
		status = "error"
	}
	m.requests.redisSeconds.WithLabelValues(cmp.Or(command, "other"), status).Observe(took.Seconds())
}

// Measure times the requests that next answers, but for those between nodes.
func (m *Metrics) Measure(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, access.PeerPrefix) {
			next.ServeHTTP(w, r)
			return
		}
		m.requests.inFlight.Inc()
		defer m.requests.inFlight.Dec()
		began, answer := time.Now(), &recorder{ResponseWriter: w}
		next.ServeHTTP(answer, r)
		status := strconv.Itoa(cmp.Or(answer.status, http.StatusOK))
		m.requests.seconds.WithLabelValues(route(r), status).Observe(time.Since(began).Seconds())
	})
}

// route names an answered request from a fixed set, whatever its client sent.
func route(r *http.Request) string {
	methods := []string{http.MethodGet, http.MethodHead, http.MethodPut, http.MethodDelete}
	if strings.HasPrefix(r.URL.Path, "/cache/") && slices.Contains(methods, r.Method) {
		return r.Method + " /cache/"
	}
	if strings.Contains(r.Pattern, " ") {
		return r.Pattern
	}
	return "other"
}

// A recorder notes the status of an answer.
type recorder struct {
	http.ResponseWriter
	status int
}

func (r *recorder) WriteHeader(status int) {
	r.status = status
	r.ResponseWriter.WriteHeader(status)
}

// Unwrap serves [http.ResponseController].
func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }
