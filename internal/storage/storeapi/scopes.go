package storeapi

import (
	"context"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
)

// A Scope is a part of the store with codes, names and objects of its own.
type Scope string

// DefaultScope is the one that users call "default". It holds all that was stored without a scope.
const DefaultScope Scope = ""

const (
	defaultName  = "default"
	maxScopeName = 64
	// MaxScopes bounds the scopes of one request.
	MaxScopes = 8
)

// How a request names its scopes over HTTP. The prefix and OWN[,SHARED...] may stand before any path. They need
// no support from a client, and a node that knows no scopes refuses the request instead of using the default one.
const (
	ScopesPrefix = "/scopes/"
	ScopesHeader = "Artifactd-Scope"
)

// ScopedSecretPrefix starts the secret of a token that is made for some scopes, so that a worker knows that without asking.
const ScopedSecretPrefix = artifact.SecretPrefix + "scoped_"

// Name returns what users call the scope.
func (s Scope) Name() string {
	if s == DefaultScope {
		return defaultName
	}
	return string(s)
}

// ParseScope reads the name of a scope. Its error does not quote a token's secret that was given by mistake.
func ParseScope(name string) (Scope, error) {
	isOther := func(r rune) bool { return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') }
	switch {
	case name == defaultName:
		return DefaultScope, nil
	case strings.HasPrefix(name, artifact.SecretPrefix):
		return "", artifact.Refuse(artifact.Invalid, "that is a token's secret, where a scope is needed")
	case name == "" || len(name) > maxScopeName || isOther(rune(name[0])) ||
		strings.ContainsFunc(name, func(r rune) bool { return isOther(r) && !strings.ContainsRune("._-", r) }):
		return "", artifact.Refuse(artifact.Invalid, "%.80q is not a scope, which is 1 to %d letters, digits and ._-, and starts with a letter or digit", name, maxScopeName)
	}
	return Scope(name), nil
}

// Scopes are those of a request: it writes to the first, its own, and looks in each in turn. With none, it has [DefaultScope] alone.
type Scopes []Scope

// ParseScopes reads OWN[,SHARED...]. Empty text gives nil.
func ParseScopes(text string) (scopes Scopes, _ error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	for name := range strings.SplitSeq(text, ",") {
		scope, err := ParseScope(strings.TrimSpace(name))
		if err != nil {
			return nil, err
		}
		if !slices.Contains(scopes, scope) {
			scopes = append(scopes, scope)
		}
		if len(scopes) > MaxScopes {
			return nil, artifact.Refuse(artifact.Invalid, "a request has at most %d scopes", MaxScopes)
		}
	}
	return scopes, nil
}

var onlyDefault = Scopes{DefaultScope}

// All returns the scopes, of which there is at least one. The caller must not change them.
func (s Scopes) All() Scopes {
	if len(s) == 0 {
		return onlyDefault
	}
	return s
}

// Own returns the scope that is written to.
func (s Scopes) Own() Scope { return s.All()[0] }

// Shared returns the scopes that are only read.
func (s Scopes) Shared() Scopes { return s.All()[1:] }

// IsDefault reports whether there is only [DefaultScope].
func (s Scopes) IsDefault() bool { return len(s) <= 1 && s.Own() == DefaultScope }

// String returns what [ParseScopes] reads.
func (s Scopes) String() string {
	text := s.Own().Name()
	for _, scope := range s.Shared() {
		text += "," + scope.Name()
	}
	return text
}

type scopesKey struct{}

// WithScopes has the writes that are made with the context applied in some scopes.
func WithScopes(ctx context.Context, scopes Scopes) context.Context {
	return context.WithValue(ctx, scopesKey{}, scopes)
}

// ScopesOf returns what was given to [WithScopes], or nil.
func ScopesOf(ctx context.Context) Scopes {
	scopes, _ := ctx.Value(scopesKey{}).(Scopes)
	return scopes
}
