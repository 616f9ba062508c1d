// Package access decides who may do what. Each door of a node asks one [Gate].
package access

import (
	"context"
	"crypto/subtle"
	"slices"
	"strings"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

// adminName is what records call the token that the daemon was started with.
const adminName = "(admin)"

// Config says whom a node lets in.
type Config struct {
	// Token is the cluster's admin token. Without one, everyone may do everything.
	Token string
	// SecondToken is accepted too, while Token is being replaced on one node after another.
	SecondToken string
	// Hosts are the names, besides localhost, to which a node without a Token answers. * is any.
	Hosts []string
}

// Tokens finds a token by the digest of its secret.
type Tokens interface {
	Token(ctx context.Context, digest artifact.Digest) (token artifact.Token, found bool, err error)
}

// A Gate checks credentials. It is safe for concurrent use.
type Gate struct {
	tokens   Tokens
	admins   []artifact.Digest
	peerKeys []artifact.Digest
	hosts    []string
}

// New returns the gate of a node.
func New(config Config, tokens Tokens) *Gate {
	g := &Gate{tokens: tokens, hosts: config.Hosts, peerKeys: []artifact.Digest{digest(peerKey(config.Token))}}
	if config.Token != "" {
		g.admins = append(g.admins, digest(config.Token))
	}
	if config.Token != "" && config.SecondToken != "" {
		g.admins, g.peerKeys = append(g.admins, digest(config.SecondToken)), append(g.peerKeys, digest(peerKey(config.SecondToken)))
	}
	return g
}

// Required reports whether clients need a token.
func (g *Gate) Required() bool { return len(g.admins) > 0 }

// A Need is what an operation takes.
type Need struct {
	Role      artifact.Role
	Namespace string // or one of the two below
}

// Neither of these can be the name of a namespace.
const (
	SomeNamespace  = "/some"
	EveryNamespace = "/every"
)

// Check returns the name of the token with the given secret, if it meets the need.
func (g *Gate) Check(ctx context.Context, secret string, need Need) (name string, err error) {
	if !g.Required() {
		return "", nil
	}
	if secret == "" {
		return "", artifact.Refuse(artifact.Unauthorized, "this cluster needs a token; set ARTIFACT_TOKEN, or give it as the password")
	}
	presented := digest(secret)
	if among(g.admins, presented) {
		return adminName, nil
	}
	token, found, err := g.tokens.Token(ctx, presented)
	switch {
	case err != nil:
		return "", artifact.Refuse(artifact.Unavailable, "the token cannot be checked: %v", err)
	case !found:
		return "", artifact.Refuse(artifact.Unauthorized, "the token is unknown, or has been revoked")
	case token.Expired(time.Now()):
		return "", artifact.Refuse(artifact.Unauthorized, "token %s expired at %s", token.Name, token.Expires.Format(time.RFC3339))
	}
	return token.Name, allows(&token.Grant, need)
}

func allows(grant *artifact.Grant, need Need) error {
	covers := func(pattern string) bool {
		prefix, open := strings.CutSuffix(pattern, "*")
		// A prefix that was meant for caches, such as c*, must not let its holder publish code.
		open = open && (prefix == "" || need.Namespace != artifact.CodesNamespace)
		return pattern == need.Namespace || open && strings.HasPrefix(need.Namespace, prefix)
	}
	switch {
	case need.Role != artifact.RoleRead && !slices.Contains(grant.Roles, need.Role) && !slices.Contains(grant.Roles, artifact.RoleAdmin):
		return artifact.Refuse(artifact.Forbidden, "token %s lacks the %s role", grant.Name, need.Role)
	case len(grant.Namespaces) == 0 || need.Namespace == SomeNamespace || slices.ContainsFunc(grant.Namespaces, covers):
		return nil
	case need.Namespace == EveryNamespace:
		return artifact.Refuse(artifact.Forbidden, "token %s is limited to some namespaces, and this takes them all", grant.Name)
	}
	return artifact.Refuse(artifact.Forbidden, "token %s does not reach namespace %.128q", grant.Name, need.Namespace)
}

func digest(secret string) artifact.Digest { return artifact.Sum([]byte(secret)) }

func among(known []artifact.Digest, d artifact.Digest) bool {
	return slices.ContainsFunc(known, func(k artifact.Digest) bool { return subtle.ConstantTimeCompare(k[:], d[:]) == 1 })
}
