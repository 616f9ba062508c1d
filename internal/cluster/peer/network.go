// Package peer is how nodes talk to each other: over HTTP on the API's port, and only to the
// members of their own cluster. It knows nothing of who leads or who the members are.
package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/access/certs"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// How long nodes wait for each other.
const (
	// A follower notices a dead leader within three timeouts, and a lost election costs up to two more.
	ElectionTimeout = 300 * time.Millisecond
	// MissWait bounds the confirmation of a miss, and so is longer than an election.
	MissWait = 2 * time.Second
	// QuorumWait is how long a request waits for a leader that can commit.
	QuorumWait = 3 * time.Second
	// SurveyWait is how long a member has to describe itself.
	SurveyWait = time.Second
	HelloWait  = 2 * time.Second
	RPCTimeout = 5 * time.Second
	RetryEvery = 20 * time.Millisecond
)

// An Identity is what a node knows of itself and of its peers' incarnations; see package fencing.
type Identity interface {
	MemberID() raft.ServerID
	ClusterID() string // empty until the node has found or formed one
	Version() storeapi.Version
	Incarnation() string
	IncarnationOf(raft.ServerID) string // empty if it has not registered
}

// Config says how a node appears to its peers.
type Config struct {
	Address string
	Access  access.Config
	TLS     *certs.Source // nil for none
	Expect  int           // see [Greeting]
	Alone   bool
}

// A Network is how a node reaches the others, and is reached by them.
type Network struct {
	ctx    context.Context // ends when the node must stop
	config Config
	own    Identity
	mux    *http.ServeMux
	client http.Client
	sign   func(*http.Request)

	// addresses has each peer's own word on its address. It overrides Raft's
	// configuration, which cannot change while moved nodes are needed for a quorum.
	addresses sync.Map // raft.ServerID → string
	// Claimants are the peers that took this node for a member of their cluster.
	Claimants Set
	// Unregistered are the peers that know this member by another incarnation. An old folder may not list them.
	Unregistered Set
}

// New returns the network of a node. Its [Network.Handler] must be served at config.Address.
func New(ctx context.Context, config Config, own Identity) *Network {
	n := &Network{ctx: ctx, config: config, own: own, mux: http.NewServeMux(), sign: config.Access.Signer()}
	n.client.Transport = &http.Transport{
		DialContext: n.dial, MaxIdleConnsPerHost: 256, IdleConnTimeout: time.Minute, DisableCompression: true,
	}
	n.mux.Handle("GET "+access.PeerPrefix+"hello", wire.JSON(n.serveHello))
	return n
}

// Close closes the connections that are idle.
func (n *Network) Close() { n.client.CloseIdleConnections() }

// Self returns this node.
func (n *Network) Self() Member { return Member{ID: n.own.MemberID(), Address: n.config.Address} }

// Name returns this node's [Member.Name].
func (n *Network) Name() string { return n.Self().Name() }

// Others leaves this node out of members.
func (n *Network) Others(members []Member) []Member { return Without(members, n.own.MemberID()) }

// Locate returns m at the address last heard from it.
func (n *Network) Locate(m Member) Member {
	if self := n.Self(); m.ID == self.ID {
		m.Address = self.Address
	} else if address, known := n.addresses.Load(m.ID); known {
		m.Address = address.(string)
	}
	return m
}

// SetAddress records where a member says that it is.
func (n *Network) SetAddress(m Member) {
	if address, _ := n.addresses.Load(m.ID); address != m.Address && m.Address != "" {
		n.addresses.Store(m.ID, m.Address)
	}
}

// dial connects to a peer, with mutual TLS if the node has a certificate.
func (n *Network) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, network, address)
	if err != nil || n.config.TLS == nil {
		return conn, err
	}
	ctx, cancel := context.WithTimeout(ctx, RPCTimeout)
	defer cancel()
	host, _, _ := net.SplitHostPort(address) // it has been dialled
	secure := tls.Client(conn, n.config.TLS.Peer(host))
	if err := secure.HandshakeContext(ctx); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return secure, nil
}

// A Set collects members for one goroutine to deal with.
type Set struct{ members sync.Map }

// Take empties the set, and returns what was in it.
func (s *Set) Take() (members []Member) {
	for m := range s.members.Range {
		s.members.Delete(m)
		members = append(members, m.(Member))
	}
	return members
}
