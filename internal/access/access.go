// Package access decides who may do what. Every protocol of a node authenticates at one [Gate].
package access

import (
	"context"
	"crypto/subtle"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Config holds a node's authentication settings.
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

// Wildcards for the namespace in [Require]. No real namespace has a slash.
const (
	SomeNamespace  = "/some"
	EveryNamespace = "/every"
)

// A caller is who made a request.
type caller struct {
	artifact.Actor
	secret string
	scopes storeapi.Scopes
	grant  *artifact.Grant // nil for a peer, which may do nothing that a client does
}

type callerKey struct{}

func withCaller(ctx context.Context, c caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

func callerOf(ctx context.Context) caller {
	c, _ := ctx.Value(callerKey{}).(caller)
	return c
}

// Authenticate returns a context that carries the caller's identity, roles and scopes, if secret is a token that reaches them.
// The address is the client's, for the audit log, and may be empty.
func (g *Gate) Authenticate(ctx context.Context, secret, address string) (context.Context, error) {
	grant, err := g.grantOf(ctx, secret)
	if err != nil {
		return nil, err
	}
	scopes, err := scopesOf(ctx, grant)
	if err != nil {
		return nil, err
	}
	return withCaller(ctx, caller{artifact.Actor{Token: grant.Name, Address: address}, secret, scopes, grant}), nil
}

// Reauthenticate refuses if the token of ctx's request has expired or been revoked since the request began.
func (g *Gate) Reauthenticate(ctx context.Context) error {
	_, err := g.grantOf(ctx, callerOf(ctx).secret)
	return err
}

func (g *Gate) grantOf(ctx context.Context, secret string) (*artifact.Grant, error) {
	admin := []artifact.Role{artifact.RoleAdmin}
	if !g.Required() {
		return &artifact.Grant{Roles: admin}, nil
	}
	if secret == "" {
		return nil, artifact.Refuse(artifact.Unauthorized, "this cluster needs a token; set ARTIFACT_TOKEN, or give it as the password")
	}
	presented := digest(secret)
	if among(g.admins, presented) {
		return &artifact.Grant{Name: storeapi.AdminName, Roles: admin}, nil
	}
	token, found, err := g.tokens.Token(ctx, presented)
	switch {
	case err != nil:
		return nil, artifact.Refuse(artifact.Unavailable, "the token cannot be checked: %v", err)
	case !found:
		return nil, artifact.Refuse(artifact.Unauthorized, "the token is unknown, or has been revoked")
	case token.Expired(time.Now()):
		return nil, artifact.Refuse(artifact.Unauthorized, "token %s expired at %s", token.Name, token.Expires.Format(time.RFC3339))
	}
	return &token.Grant, nil
}

// Actor returns who made the request that ctx belongs to.
func Actor(ctx context.Context) artifact.Actor { return callerOf(ctx).Actor }

// WithActor has the writes that are made with the context recorded as an actor's. It grants nothing.
func WithActor(ctx context.Context, actor artifact.Actor) context.Context {
	if Actor(ctx) == actor {
		return ctx
	}
	return withCaller(ctx, caller{Actor: actor})
}

// Require refuses unless the caller of ctx's request has a role in a namespace of its own scope.
func Require(ctx context.Context, role artifact.Role, namespace string) error {
	grant := callerOf(ctx).grant
	if grant == nil {
		return artifact.Refuse(artifact.Unauthorized, "the request has not been authenticated")
	}
	switch {
	case role != artifact.RoleRead && !slices.Contains(grant.Roles, role) && !slices.Contains(grant.Roles, artifact.RoleAdmin):
		return artifact.Refuse(artifact.Forbidden, "token %s lacks the %s role", grant.Name, role)
	case role != artifact.RoleRead && !mayOwn(grant, Scopes(ctx).Own()):
		return artifact.Refuse(artifact.Forbidden, "token %s may only read scope %s; name one of its own first in --scope", grant.Name, Scopes(ctx).Own().Name())
	case len(grant.Namespaces) == 0 || namespace == SomeNamespace || matchesAny(grant.Namespaces, namespace, artifact.CodesNamespace):
		return nil
	case namespace == EveryNamespace:
		return artifact.Refuse(artifact.Forbidden, "token %s is limited to some namespaces, and this takes them all", grant.Name)
	}
	return artifact.Refuse(artifact.Forbidden, "token %s does not reach namespace %.128q", grant.Name, namespace)
}

func digest(secret string) artifact.Digest { return artifact.Sum([]byte(secret)) }

func among(known []artifact.Digest, d artifact.Digest) bool {
	return slices.ContainsFunc(known, func(k artifact.Digest) bool { return subtle.ConstantTimeCompare(k[:], d[:]) == 1 })
}
