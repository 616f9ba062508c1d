// Package client is the Go client of an artifactd cluster.
//
// The first call goes to the first server that answers a probe. A later
// call goes to the server that last answered, and on to the others if that one
// is down, hangs or has no leader. Writes carry a request ID, so repeating one
// is harmless. When no server can help, the error matches [artifact.ErrUnavailable].
package client

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A Client talks to one cluster. It is safe for concurrent use.
type Client struct {
	servers   []string
	preferred atomic.Int64
	chosen    atomic.Bool // some server has answered
	http      *http.Client
	transport *http.Transport // the default one
	token     string
	patience  time.Duration
	stall     time.Duration
	scopes    storeapi.Scopes
	badOption error
}

// An Option changes how a [Client] works.
type Option func(*Client)

// WithToken sends a bearer token with each request.
func WithToken(token string) Option { return func(c *Client) { c.token = token } }

// WithPatience sets how long a call keeps trying a cluster that has no quorum;
// the default is 8 s. It gives up in a quarter of that if no server answers at all,
// and at once if every server says that its bucket is down.
func WithPatience(d time.Duration) Option { return func(c *Client) { c.patience = d } }

// WithTransport replaces the HTTP transport.
func WithTransport(transport http.RoundTripper) Option {
	return func(c *Client) { c.http.Transport = transport }
}

// New returns a client of the cluster at the given URLs; "http://" may be left out.
// It makes no connection yet.
func New(servers []string, options ...Option) (*Client, error) {
	c := &Client{patience: 8 * time.Second, stall: stallTimeout, http: &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         dial,
			MaxIdleConnsPerHost: 128, IdleConnTimeout: time.Minute, DisableCompression: true,
			WriteBufferSize: 32 << 10, // so that a small object goes out with its headers
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	c.transport = c.http.Transport.(*http.Transport)
	for _, server := range servers {
		server = strings.TrimSpace(server)
		if server == "" {
			continue
		}
		full := server
		if !strings.Contains(server, "://") {
			full = "http://" + server
		}
		u, err := url.Parse(full)
		if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" || u.RawQuery+u.Fragment != "" || !validPort(u.Port()) {
			return nil, fmt.Errorf("server %q is not a URL such as http://127.0.0.1:7420", server)
		}
		if u.User != nil { // error messages quote the URLs
			return nil, fmt.Errorf("server %q has credentials in its URL; give a token instead", u.Redacted())
		}
		if strings.Contains(u.Path, storeapi.ScopesPrefix) { // a list of servers would be split at their comma
			return nil, fmt.Errorf("server %q has scopes in its URL; name them with --scope or ARTIFACT_SCOPE instead", server)
		}
		c.servers = append(c.servers, strings.TrimRight(u.String(), "/"))
	}
	if len(c.servers) == 0 {
		return nil, errors.New("no server was given")
	}
	for _, option := range options {
		if option(c); c.badOption != nil {
			return nil, c.badOption
		}
	}
	return c, nil
}

func validPort(port string) bool {
	_, err := strconv.ParseUint(port, 10, 16)
	return port == "" || err == nil
}

// Close closes the idle connections.
func (c *Client) Close() error {
	c.http.CloseIdleConnections()
	return nil
}

// newID returns an ID for a request or an upload. It starts with the time, which keeps the server's index compact.
func newID() string {
	id := binary.BigEndian.AppendUint64(make([]byte, 0, 16), uint64(time.Now().UnixMilli())<<16)[:16]
	_, _ = rand.Read(id[6:]) // never fails
	return hex.EncodeToString(id)
}
