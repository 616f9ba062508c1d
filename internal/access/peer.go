package access

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"

	"github.com/artifactd/artifactd/artifact"
)

// PeerPrefix starts the paths on which nodes talk to each other.
const PeerPrefix = "/peer/1/"

const (
	// A page cannot set a header that starts with Sec-, so this one keeps
	// browsers out even when its value is the well-known key of an empty token.
	peerHeader  = "Sec-Artifactd-Peer"
	actorHeader = "Artifactd-Actor" // the client of a forwarded request, as TOKEN-NAME/ADDRESS
)

// peerKey derives the secret that nodes send each other, so that the admin token itself never travels between them.
func peerKey(token string) string {
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte("artifactd peer 1"))
	return hex.EncodeToString(mac.Sum(nil))
}

// Signer returns a function that marks a request as coming from a node of the cluster.
func (c Config) Signer() func(*http.Request) {
	key := peerKey(c.Token)
	return func(r *http.Request) {
		r.Header.Set(peerHeader, key)
		if actor := Actor(r.Context()); actor != (artifact.Actor{}) {
			r.Header.Set(actorHeader, actor.Token+"/"+actor.Address)
		}
	}
}

// AdmitPeer is [Gate.Admit] for another node. Over TLS, it must also have shown a certificate.
func (g *Gate) AdmitPeer(r *http.Request) (*http.Request, error) {
	if r.TLS != nil && len(r.TLS.PeerCertificates) == 0 { // the handshake has verified any that was shown
		return nil, artifact.Refuse(artifact.Unauthorized, "this route is for nodes, which show a certificate")
	}
	if !among(g.peerKeys, digest(r.Header.Get(peerHeader))) {
		return nil, artifact.Refuse(artifact.Unauthorized, "the caller is not a node with the same ARTIFACTD_TOKEN as %.100s", r.Host)
	}
	var client caller
	client.Token, client.Address, _ = strings.Cut(r.Header.Get(actorHeader), "/")
	return r.WithContext(withCaller(r.Context(), client)), nil
}
