package wrap

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
)

const (
	// pauseFor is how long the store is left alone after a failure, so that a build seldom waits for it.
	pauseFor = 30 * time.Second
	// slowestRate, in bytes a second, is the rate below which a transfer counts as a failure.
	slowestRate = 1 << 20
	// maxUpload bounds an output, which is held in memory so that it can be sent to another node.
	maxUpload = 1 << 30
)

var errTooSlow = errors.New("it is too slow")

// A buildCache is the store's /cache/ for ccache, sccache and Go. If the store fails, a read
// misses and a write is dropped, since an error would stop sccache or make it read-only.
type buildCache struct {
	store   *client.Client
	summary *summary

	disabled         atomic.Bool
	reading, writing pause
	uploads          atomic.Int64 // in progress
	servedSccache    atomic.Bool
}

// A pause is the time until which requests are not sent.
type pause struct{ until atomic.Pointer[time.Time] }

func (p *pause) begin() { p.until.Store(new(time.Now().Add(pauseFor))) }

func (p *pause) active() bool {
	until := p.until.Load()
	return until != nil && time.Now().Before(*until)
}

func (c *buildCache) serve(w http.ResponseWriter, r *http.Request) error {
	namespace, key := r.PathValue("namespace"), r.PathValue("key")
	if namespace == "sccache" {
		c.servedSccache.Store(true)
	}
	switch r.Method {
	case http.MethodGet, http.MethodHead:
		return c.get(w, r, namespace, key)
	case http.MethodPut:
		c.put(r, namespace, key)
	case "PROPFIND":
		describeFolder(w, r)
	default:
		w.WriteHeader(http.StatusMethodNotAllowed)
	}
	return nil
}

// withTimeout returns a context that ends after storeTimeout, and a function that allows more for a transfer.
func withTimeout(ctx context.Context) (_ context.Context, allow func(size int64), cancel func()) {
	ctx, end := context.WithCancelCause(ctx)
	timer := time.AfterFunc(storeTimeout, func() { end(errTooSlow) })
	allow = func(size int64) { timer.Reset(storeTimeout + time.Duration(size/slowestRate)*time.Second) }
	return ctx, allow, func() { timer.Stop(); end(nil) }
}

func (c *buildCache) get(w http.ResponseWriter, r *http.Request, namespace, key string) error {
	ctx, allow, cancel := withTimeout(r.Context())
	defer cancel()
	body, blob, err := io.ReadCloser(nil), artifact.Blob{}, artifact.ErrNotFound
	if !c.reading.active() && !c.disabled.Load() {
		body, blob, err = c.store.OpenObject(ctx, namespace, key, client.Local)
	}
	if err != nil {
		c.readFailed(r, err)
		return artifact.Refuse(artifact.NotFound, "a miss")
	}
	defer body.Close()
	w.Header().Set("Etag", `"`+blob.Digest.String()+`"`)
	w.Header().Set("Content-Length", strconv.FormatInt(blob.Size, 10))
	if r.Method == http.MethodHead {
		return nil
	}
	allow(blob.Size)
	content := bufio.NewReader(body)
	if head, _ := content.Peek(headSize); isCompiled(namespace, head) {
		c.summary.count(artifact.Tally{Client: namespace, Hits: 1}) // now, since the job may end with the last byte
	}
	if _, err := io.Copy(w, content); err != nil {
		c.readFailed(r, err) // the compiler sees a short body
	}
	return nil
}

func (c *buildCache) readFailed(r *http.Request, err error) {
	if !errors.Is(err, artifact.NotFound) && r.Context().Err() == nil {
		c.reading.begin()
		c.writing.begin()
		c.summary.warn(storeTopic, fmt.Sprintf("building without the store for now: %v", err))
	}
}

func (c *buildCache) put(r *http.Request, namespace, key string) {
	c.uploads.Add(1)
	defer c.uploads.Add(-1)
	content, err := io.ReadAll(io.LimitReader(r.Body, maxUpload+1))
	if err != nil {
		return
	}
	if isCompiled(namespace, content) {
		c.summary.count(artifact.Tally{Client: namespace, Misses: map[artifact.MissCause]int64{artifact.MissAbsent: 1}})
	}
	if c.writing.active() || c.disabled.Load() || len(content) > maxUpload {
		return
	}
	ctx, allow, cancel := withTimeout(context.WithoutCancel(r.Context()))
	defer cancel()
	allow(int64(len(content)))
	if err = c.store.PutObject(ctx, namespace, key, bytes.NewReader(content), int64(len(content))); err == nil {
		return
	}
	if !errors.Is(err, artifact.TooLarge) {
		c.writing.begin()
	}
	c.summary.warn(storeTopic, fmt.Sprintf("the build's outputs are not shared for now: %v", err))
}

// waitForUploads is for sccache, which may upload after its compile has returned.
func (c *buildCache) waitForUploads(ctx context.Context) {
	for began := time.Now(); c.uploads.Load() > 0 && ctx.Err() == nil && time.Since(began) < storeTimeout; {
		time.Sleep(5 * time.Millisecond)
	}
}

const headSize = 8

// isCompiled tells a compiler's output, by its first bytes, from the other objects that a tool stores.
// Reading one is a hit and writing one a miss, so each compile counts once, however many look-ups it took.
func isCompiled(namespace string, head []byte) bool {
	switch namespace {
	case "ccache": // two bytes of magic, a version, and a type that is 0 for a result and 1 for a manifest
		return len(head) > 3 && head[3] == 0
	case "sccache": // a zip file
		return bytes.HasPrefix(head, []byte("PK"))
	default: // the archive of a Go package
		return bytes.HasPrefix(head, []byte("!<arch>\n"))
	}
}

// describeFolder answers sccache, which asks before a write whether the folder exists. Every folder does.
func describeFolder(w http.ResponseWriter, r *http.Request) {
	if !strings.HasSuffix(r.URL.Path, "/") {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", "application/xml; charset=utf-8")
	w.WriteHeader(http.StatusMultiStatus)
	fmt.Fprintf(w, `<?xml version="1.0" encoding="UTF-8"?><D:multistatus xmlns:D="DAV:"><D:response><D:href>%s</D:href><D:propstat><D:prop>`+
		`<D:resourcetype><D:collection/></D:resourcetype><D:getlastmodified>Thu, 01 Jan 1970 00:00:00 GMT</D:getlastmodified>`+
		`</D:prop><D:status>HTTP/1.1 200 OK</D:status></D:propstat></D:response></D:multistatus>`, html.EscapeString(r.URL.EscapedPath()))
}
