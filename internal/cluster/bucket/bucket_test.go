package bucket_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/bucket"
	"github.com/artifactd/artifactd/internal/testing/testbucket"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

const secret = "very-secret-text"

func TestMain(m *testing.M) {
	testbucket.UseStaticCredentials()
	m.Run()
}

// clientOf returns a client of a server that answers as no real one would.
func clientOf(t *testing.T, answer http.HandlerFunc) *bucket.Client {
	t.Helper()
	server := httptest.NewServer(answer)
	t.Cleanup(server.Close)
	c, err := bucket.New(t.Context(), bucket.Location{Bucket: "bucket"}, server.URL)
	testcluster.Must(t, err)
	return c
}

func wantUnavailable(t *testing.T, err error, text string) {
	t.Helper()
	if !errors.Is(err, artifact.Unavailable) || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), secret) {
		t.Errorf("got %v, want a refusal with %q and no secret", err, text)
	}
}

func TestPrefixes(t *testing.T) {
	for text, want := range map[string]string{"s3://b": "", " s3://b/\n": "", "s3://b//p/q/": "p/q/", "s3://b/é +%41&": "é +%41&/"} {
		if got, err := bucket.ParseLocation(text); err != nil || got != (bucket.Location{Bucket: "b", Prefix: want}) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
	for _, prefix := range []string{"p//q", ".", "p/../q", "p/.", "p\x01q", "\xff", strings.Repeat("p", 1000)} {
		if _, err := bucket.ParseLocation("s3://b/" + prefix); err == nil {
			t.Errorf("the prefix %q is accepted", prefix)
		}
	}
}

func TestADownloadThatTricklesFails(t *testing.T) {
	t.Parallel()
	c := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		for i := 0; i < 300 && r.Context().Err() == nil; i++ {
			fmt.Fprint(w, "x")
			_ = http.NewResponseController(w).Flush()
			time.Sleep(100 * time.Millisecond)
		}
	})
	body, err := c.Get(t.Context(), "key", 0, -1)
	testcluster.Must(t, err)
	defer body.Close()
	_, err = io.Copy(io.Discard, body)
	wantUnavailable(t, err, "too little progress")
}

func TestAServerThatIgnoresRangesIsNamed(t *testing.T) {
	t.Parallel()
	_, err := clientOf(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "all of it") }).Get(t.Context(), "key", 4, 2)
	wantUnavailable(t, err, "with the whole object")
}

func TestTheOutputOfACredentialProcessIsNotQuoted(t *testing.T) {
	file := filepath.Join(t.TempDir(), "config")
	testcluster.Must(t, os.WriteFile(file, []byte("[default]\ncredential_process = echo SecretAccessKey="+secret+"\n"), 0o600))
	t.Setenv("AWS_CONFIG_FILE", file)
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	_, err := clientOf(t, http.NotFound).Get(t.Context(), "key", 0, -1)
	wantUnavailable(t, err, "credential_process")
}

func TestAPasswordInTheEndpointsVariableIsRefusedAndNotQuoted(t *testing.T) {
	t.Setenv("AWS_ENDPOINT_URL", "http://key:"+secret+"@127.0.0.1")
	if _, err := bucket.New(t.Context(), bucket.Location{Bucket: "bucket"}, ""); err == nil || strings.Contains(err.Error(), secret) {
		t.Errorf("got %v", err)
	}
}
