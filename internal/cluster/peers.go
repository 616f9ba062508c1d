package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/wire"
)

// PeerPrefix starts the paths on which nodes talk to each other.
const PeerPrefix = "/peer/1/"

const (
	clusterHeader = "Artifactd-Cluster"
	fromHeader    = "Artifactd-From" // a member's target
	toHeader      = "Artifactd-To"   // a member's ID

	incarnationHeader   = "Artifactd-Incarnation"    // the sender's token
	toIncarnationHeader = "Artifactd-To-Incarnation" // the token that the sender has registered for the receiver
)

// peers is how to reach the other nodes.
type peers struct {
	dialer net.Dialer
	client http.Client
	sign   func(*http.Request)

	// heard has each peer's own word on its address. It overrides Raft's
	// configuration, which cannot change while moved nodes are needed for a quorum.
	heard sync.Map // raft.ServerID → string
	// claimants are the addresses of peers that took this node for a member of their cluster.
	claimants sync.Map // string → nothing

	register call[registration, verdict]
	part     participation
	durable  durable
	arrivals arrivals
}

func (p *peers) init(c *Cluster) {
	p.sign = c.config.Access.Signer()
	p.register = newCall(c, registerPath, c.witness)
	p.part.bar("node %s is registering with its peers", c.ID())
	p.arrivals.started = time.Now()
	p.arrivals.reset(c.store.Period())
	p.dialer.Timeout = time.Second
	p.client.Transport = &http.Transport{
		DialContext: c.dial, MaxIdleConnsPerHost: 256, IdleConnTimeout: time.Minute, DisableCompression: true,
	}
}

// locate returns m at the address last heard from it.
func (c *Cluster) locate(m member) member {
	if self := c.self(); m.ID == self.ID {
		m.Address = self.Address
	} else if address, known := c.peers.heard.Load(m.ID); known {
		m.Address = address.(string)
	}
	return m
}

func (c *Cluster) hear(m member) {
	if address, _ := c.peers.heard.Load(m.ID); address != m.Address && m.Address != "" {
		c.peers.heard.Store(m.ID, m.Address)
	}
}

// Handler serves the paths under [PeerPrefix].
func (c *Cluster) Handler() http.Handler { return c.mux }

type callerKey struct{}

// caller returns the peer that ctx's request came from, if it came from one.
func caller(ctx context.Context) (member, bool) {
	m, remote := ctx.Value(callerKey{}).(member)
	return m, remote
}

// handle serves a path to the members of this cluster, and to no one else.
func (c *Cluster) handle(method, path string, handler wire.Handler) {
	c.mux.Handle(method+" "+PeerPrefix+path, wire.Handler(func(w http.ResponseWriter, r *http.Request) error {
		self, from := c.identity.get(), parseTarget(raft.ServerAddress(r.Header.Get(fromHeader)))
		to := member{ID: raft.ServerID(r.Header.Get(toHeader))}
		if cluster := r.Header.Get(clusterHeader); cluster != self.Cluster || cluster == "" {
			if cluster != "" && to.name() == c.ID() {
				c.peers.claimants.Store(from.Address, nil)
			}
			return artifact.Refuse(artifact.Unavailable, "node %s is not in the caller's cluster", c.ID())
		}
		if err := c.admitVersion(from, versionIn(r.Header)); err != nil {
			return err
		}
		if to.ID != self.Member {
			return artifact.Refuse(artifact.Unavailable, "%s has been replaced by %s", to.ID, self.Member)
		}
		if path != registerPath {
			if err := c.admitIncarnation(from, r.Header.Get(incarnationHeader)); err != nil {
				return err
			}
			c.hear(from)
			if meant := r.Header.Get(toIncarnationHeader); meant != "" && meant != c.token() {
				c.peers.part.strangers.Store(from.ID, from)
				return artifact.Refuse(artifact.Unavailable, "node %s has restarted, and has yet to register", c.ID())
			}
		}
		return handler(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, from)))
	}))
}

func (c *Cluster) newRequest(ctx context.Context, to member, method, path string, body io.Reader) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+to.Address+PeerPrefix+path, body)
	if err == nil {
		request.Header.Set(clusterHeader, c.identity.get().Cluster)
		request.Header.Set(fromHeader, string(c.self().target()))
		request.Header.Set(toHeader, string(to.ID))
		request.Header.Set(versionHeader, ownVersion())
		request.Header.Set(incarnationHeader, c.token())
		request.Header.Set(toIncarnationHeader, c.incarnations().Peers[to.ID].Token)
		c.peers.sign(request)
	}
	return request, err
}

// send makes a request of a peer. An answer that is not a success is an error.
func (c *Cluster) send(request *http.Request) (*http.Response, error) {
	response, err := c.peers.client.Do(request)
	if err != nil {
		return nil, unreachable(request.Host, err)
	}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		return nil, refusalIn(response)
	}
	return response, nil
}

func unreachable(address string, err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return artifact.Refuse(artifact.Unavailable, "%s is unreachable: %v", address, err)
}

func refusalIn(response *http.Response) error {
	var refusal artifact.Refusal
	if json.NewDecoder(io.LimitReader(response.Body, wire.MaxDocument)).Decode(&refusal) != nil || refusal.Reason == "" {
		return artifact.Refuse(artifact.Unavailable, "%s answered %s, unlike an artifactd node", response.Request.Host, response.Status)
	}
	if refusal.Reason == artifact.Unauthorized { // no fault of the client for whom this node asks
		refusal.Reason = artifact.Unavailable
	}
	return &refusal
}

// raftLines passes on the Raft library's log. It is for debugging: it repeats
// itself several times a second for as long as a peer is away.
type raftLines struct{ logger *slog.Logger }

func (l raftLines) Write(line []byte) (int, error) {
	l.logger.Debug("raft", "line", strings.TrimSpace(string(line)))
	return len(line), nil
}
