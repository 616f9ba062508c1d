package integration_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func get(t *testing.T, url string) (status int, body string) {
	t.Helper()
	response, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

func TestAReadThatNeedsAQuorumAndHasNoneMissesAsUnavailable(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 2)
	survivor := c.Followers()[0]
	c.Leader().Kill()
	if status, body := get(t, survivor.URL()+"/cache/test/key?consistency=linearizable"); status != http.StatusServiceUnavailable {
		t.Fatalf("got %d: %s", status, body)
	}
	if _, metrics := get(t, survivor.URL()+"/metrics"); !strings.Contains(metrics, `misses_total{client="go",reason="unavailable"} 1`+"\n") {
		t.Errorf("the miss is not counted:\n%s", metrics)
	}
}
