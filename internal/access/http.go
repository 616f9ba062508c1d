package access

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
)

// A pass is what a request was let in with.
type pass struct {
	artifact.Actor
	gate   *Gate // nil for a peer
	secret string
	need   Need
}

type passKey struct{}

// Admit returns a client's request with its actor in the context, if its token meets the need.
func (g *Gate) Admit(r *http.Request, need Need) (*http.Request, error) {
	if err := g.checkBrowser(r); err != nil {
		return nil, err
	}
	p := &pass{gate: g, secret: secretIn(r), need: need}
	p.Address, _, _ = net.SplitHostPort(r.RemoteAddr)
	var err error
	if p.Token, err = g.Check(r.Context(), p.secret, need); err != nil {
		return nil, err
	}
	return r.WithContext(context.WithValue(r.Context(), passKey{}, p)), nil
}

// secretIn reads a bearer token, or Basic credentials: the password, or else the user.
func secretIn(r *http.Request) string {
	if scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(secret)
	}
	user, password, _ := r.BasicAuth()
	if password == "" {
		return user
	}
	return password
}

// Actor returns who made the request that ctx belongs to.
func Actor(ctx context.Context) artifact.Actor {
	if p, ok := ctx.Value(passKey{}).(*pass); ok {
		return p.Actor
	}
	return artifact.Actor{}
}

// Require refuses unless the token of ctx's request meets a further need.
func Require(ctx context.Context, need Need) error {
	p, ok := ctx.Value(passKey{}).(*pass)
	if !ok || p.gate == nil {
		return artifact.Refuse(artifact.Unauthorized, "the request has not passed the gate")
	}
	_, err := p.gate.Check(ctx, p.secret, need)
	return err
}

// Recheck refuses if the token of ctx's request has expired or been revoked since the request began.
func Recheck(ctx context.Context) error {
	var need Need
	if p, ok := ctx.Value(passKey{}).(*pass); ok {
		need = p.need
	}
	return Require(ctx, need)
}

// checkBrowser refuses what a page of another site has made a browser send. That
// matters with tokens too, as a browser adds Basic credentials by itself.
func (g *Gate) checkBrowser(r *http.Request) error {
	if !g.Required() && !g.answersTo(r.Host) { // or a site could point its own name at this address
		return artifact.Refuse(artifact.Forbidden, "this node has no token, so it does not answer to the name %.100q; see --allow-host", r.Host)
	}
	var foreign bool
	switch site, origin := r.Header.Get("Sec-Fetch-Site"), r.Header.Get("Origin"); {
	case site == "same-origin" || site == "none":
	case site != "":
		link := r.Method == http.MethodGet && r.URL.Path == "/" && r.Header.Get("Sec-Fetch-Dest") == "document"
		foreign = !link
	case origin != "":
		u, err := url.Parse(origin)
		foreign = err != nil || !strings.EqualFold(u.Host, r.Host)
	}
	if foreign {
		return artifact.Refuse(artifact.Forbidden, "the request comes from a page of another site")
	}
	return nil
}

func (g *Gate) answersTo(authority string) bool {
	host := hostIn(authority)
	if strings.EqualFold(host, "localhost") {
		return true
	}
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	return slices.ContainsFunc(g.hosts, func(allowed string) bool { return allowed == "*" || strings.EqualFold(hostIn(allowed), host) })
}

func hostIn(authority string) string {
	return strings.TrimSuffix((&url.URL{Host: authority}).Hostname(), ".")
}
