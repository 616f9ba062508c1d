package client_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
)

// byName is a network whose hosts behave as they are called. It lists those that got more than a probe.
type byName struct {
	mu    sync.Mutex
	asked []string
}

func (n *byName) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Path != "/healthz" {
		n.mu.Lock()
		n.asked = append(n.asked, r.URL.Host)
		n.mu.Unlock()
	}
	switch r.URL.Host {
	case "paused":
		<-r.Context().Done()
		return nil, r.Context().Err()
	case "down":
		return nil, errors.New("connection refused")
	case "near":
		time.Sleep(10 * time.Millisecond)
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("{}"))}, nil
}

// The clock is synctest's, so the times are exact.
func TestAPausedServerGetsNoRequestAndDelaysOnlyTheFirstCall(t *testing.T) {
	for servers, want := range map[string]struct {
		asked string
		took  time.Duration
	}{
		"paused,live":             {"live live", 50 * time.Millisecond},
		"paused,down,paused,live": {"live live", 100 * time.Millisecond},
		"down,live":               {"live live", 0},
		"near,live":               {"near near", 30 * time.Millisecond},
		"near":                    {"near near", 20 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			network, began := new(byName), time.Now()
			c, err := client.New(strings.Split(servers, ","), client.WithTransport(network))
			for i := 0; i < 2 && err == nil; i++ {
				_, err = c.Invalidate(t.Context(), artifact.Invalidation{})
			}
			if asked, took := strings.Join(network.asked, " "), time.Since(began); err != nil || asked != want.asked || took != want.took {
				t.Errorf("with %s: asked %q in %v, error %v; want %+v", servers, asked, took, err, want)
			}
		})
	}
}
