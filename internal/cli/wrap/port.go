package wrap

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/daemon/gateway"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service/embedded"
)

const (
	urlVariable   = "ARTIFACT_WRAP_URL"
	tokenVariable = "ARTIFACT_WRAP_TOKEN"
	keyVariable   = "ARTIFACT_WRAP_KEY"

	ownRoutes = "/wrap"
)

// A port is the loopback server for the job's processes:
//
//	POST /wrap/report     counts for the closing line
//	POST /wrap/warn       a warning, which is printed once for all processes
//	POST /wrap/share      a folder to share; the answer comes once it is restored
//	POST /wrap/separates  a path, which is refused unless wrap keeps other scopes' files out of it
//	     /wrap/cache/     the store's /cache/, where a failure is a miss
//	     /                the embedded store, if there is no cluster
type port struct {
	url, token string
	server     *http.Server
	builds     *buildCache
}

func openPort(s *services) (*port, error) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("opening a loopback port: %w", err)
	}
	p := &port{url: "http://" + listener.Addr().String(), token: rand.Text()}
	others := http.NotFoundHandler()
	objects, _ := s.store.(*client.Client)
	if local, ok := s.store.(*embedded.Store); ok {
		others = gateway.New(local)
		objects, _ = client.New([]string{p.url}, client.WithToken(p.token)) // the URL is well formed
	}
	p.builds = &buildCache{store: objects, summary: s.summary}

	own := http.NewServeMux()
	own.Handle(ownRoutes+"/cache/{namespace}/{key...}", wire.Handler(p.builds.serve))
	own.Handle("POST "+ownRoutes+"/report", posted(func(_ context.Context, tally artifact.Tally) { s.summary.count(tally) }))
	own.Handle("POST "+ownRoutes+"/warn", posted(func(_ context.Context, w struct{ Topic, Message string }) { s.summary.warn(w.Topic, w.Message) }))
	own.Handle("POST "+ownRoutes+"/share", posted(s.shares.addForTool))
	own.Handle("POST "+ownRoutes+"/separates", wire.JSON(s.shares.separates))
	p.server = &http.Server{Handler: p.route(own, others), ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = p.server.Serve(listener) }() // until close
	return p, nil
}

// route checks the token, since every user of the machine can reach the port.
func (p *port) route(own, others http.Handler) wire.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+p.token)) != 1 {
			return artifact.Refuse(artifact.Unauthorized, "this port needs the token in %s", tokenVariable)
		}
		r.Header.Del("Authorization")
		if strings.HasPrefix(r.URL.Path, ownRoutes+"/") {
			own.ServeHTTP(w, r)
		} else {
			others.ServeHTTP(w, r)
		}
		return nil
	}
}

// posted makes the handler of a route that takes a JSON document and answers nothing.
func posted[T any](use func(context.Context, T)) wire.Handler {
	return wire.JSON(func(r *http.Request) (struct{}, error) {
		document, err := wire.Decode[T](r)
		if err == nil {
			use(r.Context(), document)
		}
		return struct{}{}, err
	})
}

// close lets the last uploads finish, but does not wait for the job's background processes.
func (p *port) close(ctx context.Context) {
	if p.builds.servedSccache.Load() {
		stopSccache(ctx)
	}
	p.builds.waitForUploads(ctx)
	_ = p.server.Close()
}

// OutputKey returns the key of the outputs that [Objects] gives. The job's own variables cannot tell, since it may have dropped its token.
func OutputKey() string { return os.Getenv(keyVariable) }

// Objects returns a client for the build caches of the wrap that this process runs under, or nil.
func Objects() *client.Client {
	url, token := outerWrap()
	if url == "" {
		return nil
	}
	c, _ := client.New([]string{url + ownRoutes}, client.WithToken(token), client.WithPatience(0)) // nil if the URL is malformed
	return c
}
