package client_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
)

func TestAStalledDownloadResumesOnAnotherServerOrFails(t *testing.T) {
	data := bytes.Repeat([]byte("0123456789"), 1000)
	serve := func(blobs http.HandlerFunc) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/healthz" {
				blobs(w, r)
			}
		}))
		t.Cleanup(server.Close)
		return server.URL
	}
	sound := serve(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	})
	stalling := serve(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Range") == "" {
			w.Header().Set("Content-Length", strconv.Itoa(len(data)))
			_, _ = w.Write(data[:len(data)/2])
			w.(http.Flusher).Flush()
		}
		<-r.Context().Done()
	})
	download := func(patience time.Duration, servers ...string) ([]byte, error) {
		c, err := client.New(servers, client.WithStallTimeout(200*time.Millisecond), client.WithPatience(patience))
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		r, err := c.OpenBlob(t.Context(), artifact.BlobOf(data))
		if err != nil {
			return nil, err
		}
		defer r.Close()
		return io.ReadAll(r)
	}
	if got, err := download(time.Minute, stalling, sound); err != nil || !bytes.Equal(got, data) {
		t.Errorf("with a sound server too: %d bytes, %v", len(got), err)
	}
	if _, err := download(0, stalling); !errors.Is(err, artifact.ErrUnavailable) || !strings.Contains(err.Error(), "stalled") {
		t.Errorf("with one server: %v", err)
	}
}
