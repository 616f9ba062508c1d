package client_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
)

// lossy is a network on which each watch brings one revision and then nothing,
// with no error, while the server goes on answering /healthz.
type lossy struct{ queries []string }

func (l *lossy) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Path == "/healthz" {
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	}
	l.queries = append(l.queries, r.URL.RawQuery)
	rest, writer := io.Pipe()
	context.AfterFunc(r.Context(), func() { writer.CloseWithError(r.Context().Err()) })
	event := fmt.Sprintf(`{"history":"h","revision":%d,"kind":"progress"}`, len(l.queries))
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(io.MultiReader(strings.NewReader(event), rest))}, nil
}

func TestAWatchThatGoesSilentIsResumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := new(lossy)
		c, err := client.New([]string{"127.0.0.1:1"}, client.WithTransport(network))
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for event, err := range c.Watch(ctx, artifact.Cursor{}) {
			if err != nil {
				t.Fatal(err)
			}
			if event.Revision == 2 {
				break
			}
		}
		if got := network.queries[1]; got != "feed=codes&history=h&since=1" {
			t.Errorf("it resumed with %q", got)
		}
	})
}
