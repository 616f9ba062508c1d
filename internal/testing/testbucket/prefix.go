package testbucket

import (
	"bytes"
	"crypto/rand"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// A Fault stands between the nodes and the server. It may answer a request itself, or pass it to server.
type Fault func(w http.ResponseWriter, r *http.Request, server http.Handler)

// A Prefix is one test's part of the bucket. Its methods take keys relative to it, and go past any fault.
type Prefix struct {
	Path   string // ends in a slash
	Server string // the URL of the server itself
	Proxy  string // the URL at which faults apply
	API    *s3.Client

	t     testing.TB
	fault atomic.Pointer[Fault]
}

// New returns an empty prefix. It calls [NeedServer].
func New(t testing.TB) *Prefix {
	t.Helper()
	p := &Prefix{Path: strings.ToLower(rand.Text()) + "/", Server: useServer(t), t: t}
	target, err := url.Parse(p.Server)
	testcluster.Must(t, err)
	forward := &httputil.ReverseProxy{ErrorLog: log.New(io.Discard, "", 0), FlushInterval: -1, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		r.Out.Host = r.In.Host // which is signed
	}}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fault := p.fault.Load(); fault != nil && *fault != nil {
			(*fault)(w, r, forward)
		} else {
			forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(func() {
		proxy.CloseClientConnections()
		proxy.Close()
	})
	p.Proxy, p.API = proxy.URL, newAPI(p.Server)
	return p
}

// URL returns the value of --s3.
func (p *Prefix) URL() string { return "s3://" + Name + "/" + strings.TrimSuffix(p.Path, "/") }

// Flags returns the flags that make a node use the prefix through the proxy, followed by more.
func (p *Prefix) Flags(more ...string) []string {
	return append([]string{"--s3", p.URL(), "--s3-endpoint", p.Proxy}, more...)
}

// SetFault applies a fault from now on, or none.
func (p *Prefix) SetFault(fault Fault) { p.fault.Store(&fault) }

// Sizes returns the size of each object whose key starts with folder.
func (p *Prefix) Sizes(folder string) map[string]int64 {
	p.t.Helper()
	sizes := map[string]int64{}
	for pages := s3.NewListObjectsV2Paginator(p.API, &s3.ListObjectsV2Input{Bucket: aws.String(Name), Prefix: aws.String(p.Path + folder)}); pages.HasMorePages(); {
		page, err := pages.NextPage(p.t.Context())
		testcluster.Must(p.t, err)
		for _, object := range page.Contents {
			sizes[strings.TrimPrefix(*object.Key, p.Path)] = *object.Size
		}
	}
	return sizes
}

// Unfinished counts the multipart uploads that have been neither completed nor aborted.
func (p *Prefix) Unfinished() (count int) {
	p.t.Helper()
	list, err := p.API.ListMultipartUploads(p.t.Context(), &s3.ListMultipartUploadsInput{Bucket: aws.String(Name)})
	testcluster.Must(p.t, err)
	for _, upload := range list.Uploads {
		if strings.HasPrefix(*upload.Key, p.Path) {
			count++
		}
	}
	return count
}

// Get reads an object.
func (p *Prefix) Get(key string) []byte {
	p.t.Helper()
	object, err := p.API.GetObject(p.t.Context(), &s3.GetObjectInput{Bucket: aws.String(Name), Key: aws.String(p.Path + key)})
	testcluster.Must(p.t, err)
	defer object.Body.Close()
	data, err := io.ReadAll(object.Body)
	testcluster.Must(p.t, err)
	return data
}

// Put writes an object.
func (p *Prefix) Put(key string, data []byte) {
	p.t.Helper()
	_, err := p.API.PutObject(p.t.Context(), &s3.PutObjectInput{Bucket: aws.String(Name), Key: aws.String(p.Path + key), Body: bytes.NewReader(data)})
	testcluster.Must(p.t, err)
}

// Delete removes an object.
func (p *Prefix) Delete(key string) {
	p.t.Helper()
	_, err := p.API.DeleteObject(p.t.Context(), &s3.DeleteObjectInput{Bucket: aws.String(Name), Key: aws.String(p.Path + key)})
	testcluster.Must(p.t, err)
}
