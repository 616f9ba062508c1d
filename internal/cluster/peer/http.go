package peer

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// RegisterPath is the one path that is open to an incarnation which has yet to register.
const RegisterPath = "register"

const (
	clusterHeader = "Artifactd-Cluster"
	fromHeader    = "Artifactd-From"    // a member's target
	toHeader      = "Artifactd-To"      // a member's ID
	versionHeader = "Artifactd-Version" // the latest cluster version that the sender speaks

	incarnationHeader   = "Artifactd-Incarnation"    // the sender's token
	toIncarnationHeader = "Artifactd-To-Incarnation" // the token that the sender has registered for the receiver
)

// Handler serves the paths under [access.PeerPrefix].
func (n *Network) Handler() http.Handler { return n.mux }

type callerKey struct{}

// Caller returns the peer that ctx's request came from, if it came from one.
func Caller(ctx context.Context) (Member, bool) {
	m, remote := ctx.Value(callerKey{}).(Member)
	return m, remote
}

// Handle serves a path to the members of this cluster, and to no one else.
func (n *Network) Handle(method, path string, handler wire.Handler) {
	n.mux.Handle(method+" "+access.PeerPrefix+path, wire.Handler(func(w http.ResponseWriter, r *http.Request) error {
		from := ParseTarget(raft.ServerAddress(r.Header.Get(fromHeader)))
		to := Member{ID: raft.ServerID(r.Header.Get(toHeader))}
		if cluster := r.Header.Get(clusterHeader); cluster != n.own.ClusterID() || cluster == "" {
			if cluster != "" && to.Name() == n.Name() {
				n.Claimants.members.Store(from, nil)
			}
			return artifact.Refuse(artifact.Unavailable, "node %s is not in the caller's cluster", n.Name())
		}
		if err := n.CheckVersion(from, versionIn(r.Header)); err != nil {
			return err
		}
		if to.ID != n.own.MemberID() {
			return artifact.Refuse(artifact.Unavailable, "%s has been replaced by %s", to.ID, n.own.MemberID())
		}
		if path != RegisterPath {
			if err := n.checkIncarnation(from, r.Header.Get(incarnationHeader)); err != nil {
				return err
			}
			n.SetAddress(from)
			if meant := r.Header.Get(toIncarnationHeader); meant != "" && meant != n.own.Incarnation() {
				n.Unregistered.members.Store(from, nil)
				return artifact.Refuse(artifact.Unavailable, "node %s has restarted, and has yet to register", n.Name())
			}
		}
		return handler(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, from)))
	}))
}

// NewRequest returns a request to a peer, for [Network.Send].
func (n *Network) NewRequest(ctx context.Context, to Member, method, path string, body io.Reader) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+to.Address+access.PeerPrefix+path, body)
	if err == nil {
		request.Header.Set(clusterHeader, n.own.ClusterID())
		request.Header.Set(fromHeader, string(n.Self().Target()))
		request.Header.Set(toHeader, string(to.ID))
		request.Header.Set(versionHeader, ownVersion())
		request.Header.Set(incarnationHeader, n.own.Incarnation())
		request.Header.Set(toIncarnationHeader, n.own.IncarnationOf(to.ID))
		n.sign(request)
	}
	return request, err
}

// Send makes a request of a peer. An answer that is not a success is an error.
func (n *Network) Send(request *http.Request) (*http.Response, error) {
	response, err := n.client.Do(request)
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

// CheckVersion refuses a node that speaks less than the cluster's version. The
// reason is Conflict, on which a node of any release that asks to join exits with the message.
func (n *Network) CheckVersion(m Member, speaks storeapi.Version) error {
	speaks = max(speaks, storeapi.Version1)
	if version := n.own.Version(); speaks < version {
		return artifact.Refuse(artifact.Conflict, "node %s speaks cluster version %d, and the cluster is at version %d; upgrade its artifactd",
			m.Name(), speaks, version)
	}
	return nil
}

// versionIn returns the version that a peer's request or answer states, or 0.
func versionIn(header http.Header) storeapi.Version {
	version, _ := strconv.ParseUint(header.Get(versionHeader), 10, 8)
	return storeapi.Version(version)
}

func ownVersion() string { return strconv.Itoa(int(storeapi.Latest)) }

// checkIncarnation refuses a peer that is not the registered incarnation of its member.
// A node of version 1 has no token, and a new member has yet to register.
func (n *Network) checkIncarnation(m Member, token string) error {
	if known := n.own.IncarnationOf(m.ID); known != "" && token != "" && token != known {
		return artifact.Refuse(artifact.Unavailable, "this start of node %s is not registered with node %s", m.Name(), n.Name())
	}
	return nil
}
