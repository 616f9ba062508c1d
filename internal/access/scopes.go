package access

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

type askedKey struct{}

// AskScopes records the scopes that a request names, in lists of the form OWN[,SHARED...]. It must come before
// [Gate.Authenticate]. With no list it changes nothing. An empty one is a mistake, such as a variable that is not set, and is refused there.
func AskScopes(ctx context.Context, lists ...string) context.Context {
	if len(lists) == 0 {
		return ctx
	}
	return context.WithValue(ctx, askedKey{}, cmp.Or(strings.Join(lists, ","), ","))
}

// Scopes returns those of ctx's request, all of which its token may read.
func Scopes(ctx context.Context) storeapi.Scopes { return callerOf(ctx).scopes }

// IsAdmin reports whether the caller of ctx's request may do everything.
func IsAdmin(ctx context.Context) bool { return isAdmin(callerOf(ctx).grant) }

// IsScoped reports whether the token of ctx's request was made for some scopes. It may then see no totals of the whole store.
func IsScoped(ctx context.Context) bool { return isScoped(callerOf(ctx).grant) }

// MayRead reports whether the caller of ctx's request may read a namespace in a scope or, if that is empty, any.
func MayRead(ctx context.Context, scope storeapi.Scope, namespace string) bool {
	grant := callerOf(ctx).grant
	return Require(ctx, artifact.RoleRead, cmp.Or(namespace, SomeNamespace)) == nil && (mayOwn(grant, scope) || matchesScope(grant.ReadScopes, scope))
}

func isAdmin(grant *artifact.Grant) bool {
	return grant != nil && slices.Contains(grant.Roles, artifact.RoleAdmin)
}

func isScoped(grant *artifact.Grant) bool {
	return grant == nil || len(grant.Scopes)+len(grant.ReadScopes) > 0
}

// matchesAny reports whether a name is one of the patterns, or starts with what precedes a * at the end of one.
// Only * alone stands for the reserved name too, so that a prefix such as c* or d* does not grant it by accident.
func matchesAny(patterns []string, name, reserved string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, open := strings.CutSuffix(pattern, "*")
		return pattern == name || open && strings.HasPrefix(name, prefix) && (prefix == "" || name != reserved)
	})
}

func matchesScope(patterns []string, scope storeapi.Scope) bool {
	return matchesAny(patterns, scope.Name(), storeapi.DefaultScope.Name())
}

// mayOwn reports whether a token's roles hold in a scope, and not only its right to read.
func mayOwn(grant *artifact.Grant, scope storeapi.Scope) bool {
	return isAdmin(grant) || !isScoped(grant) && scope == storeapi.DefaultScope || matchesScope(grant.Scopes, scope)
}

// scopesOf returns the scopes that a request names, or else its token's. Whether a scope holds anything makes no difference to a refusal.
func scopesOf(ctx context.Context, grant *artifact.Grant) (storeapi.Scopes, error) {
	asked, _ := ctx.Value(askedKey{}).(string)
	scopes, err := storeapi.ParseScopes(asked)
	if err != nil {
		return nil, err
	}
	if len(scopes) == 0 && !mayOwn(grant, storeapi.DefaultScope) {
		scopes = impliedScopes(grant)
	}
	for _, scope := range scopes.All() {
		if !mayOwn(grant, scope) && !matchesScope(grant.ReadScopes, scope) {
			return nil, artifact.Refuse(artifact.Forbidden, "token %s does not reach scope %s; see --scope", grant.Name, scope.Name())
		}
	}
	return scopes, nil
}

// impliedScopes returns a token's first own scope and then those that it reads, leaving out patterns.
func impliedScopes(grant *artifact.Grant) (scopes storeapi.Scopes) {
	for _, name := range slices.Concat(grant.Scopes[:min(len(grant.Scopes), 1)], grant.ReadScopes) {
		if scope, err := storeapi.ParseScope(name); err == nil && len(scopes) < storeapi.MaxScopes && !slices.Contains(scopes, scope) {
			scopes = append(scopes, scope)
		}
	}
	return scopes
}
