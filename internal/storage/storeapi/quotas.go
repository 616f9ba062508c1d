package storeapi

import (
	"encoding/base64"
	"strings"

	"github.com/artifactd/artifactd/artifact"
)

// MaxQuotas bounds the quotas of a store, each of which its leader checks ten times a second.
const MaxQuotas = 2000

// A Visibility reports whether a reader may know of a namespace in a scope or, if that is empty, of the scope.
type Visibility func(scope Scope, namespace string) bool

// CheckQuotas refuses quotas that are malformed.
func CheckQuotas(quotas []artifact.Quota) error {
	if len(quotas) == 0 || len(quotas) > MaxQuotas {
		return artifact.Refuse(artifact.Invalid, "a request sets 1 to %d quotas, not %d", MaxQuotas, len(quotas))
	}
	for _, q := range quotas {
		if q.Scope == "*" {
			return artifact.Refuse(artifact.Invalid, "a pattern needs a prefix, as in pr-*; the daemon's --max-size limits all scopes together")
		}
		if _, err := ParseScope(strings.TrimSuffix(q.Scope, "*")); err != nil {
			return err
		}
		if q.Limit < 0 || q.Used != 0 {
			return artifact.Refuse(artifact.Invalid, "a quota has a limit in bytes, or 0 to remove it, and no usage")
		}
		if q.Namespace == "" {
			continue
		}
		if err := CheckNamespace(q.Namespace); err != nil {
			return err
		}
		if strings.HasSuffix(q.Namespace, "*") {
			return artifact.Refuse(artifact.Invalid, "a quota's scope may end in *, but not its namespace")
		}
	}
	return nil
}

// CheckNamespace refuses what cannot be a namespace.
func CheckNamespace(namespace string) error {
	return ObjectKey{Namespace: namespace, Key: "any"}.Check()
}

// DescribeQuota names what a quota limits.
func DescribeQuota(q artifact.Quota) string {
	scope := "scope " + q.Scope
	if strings.HasSuffix(q.Scope, "*") {
		scope = "the scopes " + q.Scope
	}
	if q.Namespace == "" {
		return scope
	}
	return "namespace " + q.Namespace + " in " + scope
}

// A Purge selects one page of what a token has written.
type Purge struct {
	Token string `json:"token"`
	Since int64  `json:"since"` // in Unix seconds; 0 for ever
	From  []byte `json:"from,omitempty"`
}

// ParsePurge checks a request.
func ParsePurge(request artifact.Purge) (p Purge, err error) {
	if request.Token != AdminName {
		if err := CheckTokenName(request.Token); err != nil {
			return p, err
		}
	}
	p.Token, p.Since = request.Token, max(request.Since.Unix(), 0)
	if p.From, err = base64.RawURLEncoding.DecodeString(request.From); err != nil || len(p.From) > 2*MaxKey {
		return p, artifact.Refuse(artifact.Invalid, "from must be the next of an earlier page")
	}
	return p, nil
}
