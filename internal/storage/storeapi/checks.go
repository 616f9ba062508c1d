package storeapi

import (
	"encoding/json"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/artifactd/artifactd/artifact"
)

// These checks run before a change is proposed. In Apply they could never be tightened, since old log entries must replay the same.

// Limits that hold for one publication, and for what several add up to.
const (
	MaxEdges       = 4096 // of one entry, and of those that a code's entries inherit
	MaxFrameInputs = 1 << 14
	MaxEntries     = 1 << 14 // of one publication
)

// MaxSigned bounds the signatures of one [Tx.Sign], which verifies each.
const MaxSigned = 256

// MaxListed bounds the entries in one answer to a search by origin.
const MaxListed = 1000

const (
	maxName            = 255
	maxPublication     = 16 << 20 // as JSON
	maxFrameRank       = 64
	maxFailure         = 16 << 10
	maxTokenNamespaces = 256
	maxLifetime        = 100 * 365 * 24 * 60 * 60 // seconds
)

// CheckPublication refuses a publication that is malformed.
func CheckPublication(p *artifact.Publication) error {
	if p.Code.Hash.IsZero() {
		return artifact.Refuse(artifact.Invalid, "the publication names no code")
	}
	if len(p.Entries) > MaxEntries {
		return artifact.Refuse(artifact.Invalid, "a publication has at most %d entries, not %d", MaxEntries, len(p.Entries))
	}
	if p.Name != "" {
		if err := CheckName(p.Name); err != nil {
			return err
		}
	}
	for _, file := range p.Code.Source {
		if !fs.ValidPath(file.Path) || file.Path == "." || file.Blob.Digest.IsZero() || file.Blob.Size < 0 {
			return artifact.Refuse(artifact.Invalid, "source file %.300q needs a blob and a path inside the code's folder", file.Path)
		}
	}
	for i := range p.Entries {
		entry := &p.Entries[i]
		if err := entry.Validate(); err != nil {
			return artifact.Refuse(artifact.Invalid, "entry %d: %v", i, err)
		}
		if entry.Code != p.Code.Hash {
			return artifact.Refuse(artifact.Invalid, "entry %d belongs to code %s, not %s", i, entry.Code.Short(), p.Code.Hash.Short())
		}
	}
	if err := checkDispatch(p); err != nil {
		return err
	}
	if text, err := json.Marshal(p); err != nil {
		return artifact.Refuse(artifact.Invalid, "the publication cannot be stored: %v", err)
	} else if len(text) > maxPublication {
		return artifact.Refuse(artifact.TooLarge, "the publication takes %d bytes to store; the limit is %d", len(text), maxPublication)
	}
	return nil
}

// CheckName refuses what cannot name a code.
func CheckName(name string) error { return checkText("name", name, maxName) }

func checkDispatch(p *artifact.Publication) error {
	for i := range p.Entries {
		if err := CheckEdges(p.Entries[i].Edges); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(p.Depends, func(e artifact.Edge) bool { return e.Kind == artifact.OnEntry }) {
		return artifact.Refuse(artifact.Invalid, "a code cannot hand down an edge on an entry, which would outlive that entry")
	}
	if len(p.Frame) > MaxFrameInputs {
		return artifact.Refuse(artifact.Invalid, "a frame state has at most %d inputs, not %d", MaxFrameInputs, len(p.Frame))
	}
	for _, seen := range p.Frame {
		if len(seen.Sizes) > maxFrameRank {
			return artifact.Refuse(artifact.Invalid, "an input in a frame state has at most %d axes, not %d", maxFrameRank, len(seen.Sizes))
		}
		if seen.Input < 0 || seen.Input >= MaxFrameInputs || slices.ContainsFunc(seen.Sizes, func(size int64) bool { return size < artifact.Varies }) {
			return artifact.Refuse(artifact.Invalid, "the frame state of input %d is malformed", seen.Input)
		}
	}
	return CheckEdges(p.Depends)
}

// CheckEdges refuses edges that are malformed.
func CheckEdges(edges []artifact.Edge) error {
	if len(edges) > MaxEdges {
		return artifact.Refuse(artifact.Invalid, "%d edges are over the limit of %d", len(edges), MaxEdges)
	}
	for _, e := range edges {
		switch e.Kind {
		case artifact.OnName:
			if err := checkText("dependency", e.To, maxName); err != nil {
				return err
			}
		case artifact.OnCode, artifact.OnEntry:
			if d, err := artifact.ParseDigest(e.To); err != nil || d.String() != e.To {
				return artifact.Refuse(artifact.Invalid, "an edge on a %s needs 64 lower-case hexadecimal digits, not %.80q", e.Kind, e.To)
			}
		default:
			return artifact.Refuse(artifact.Invalid, "the edge kind %.40q is unknown", e.Kind)
		}
	}
	return nil
}

// CheckResetFilter refuses a filter that would drop the entries of every job, or that no origin can match.
func CheckResetFilter(f artifact.OriginFilter) error {
	if f == (artifact.OriginFilter{}) {
		return artifact.Refuse(artifact.Invalid, "a reset needs a job or a label")
	}
	if max(len(f.Job), len(f.Label)) > maxName || !utf8.ValidString(f.Job) || !utf8.ValidString(f.Label) {
		return artifact.Refuse(artifact.Invalid, "a job or a label is at most %d bytes of UTF-8", maxName)
	}
	return nil
}

// CheckStrategy refuses a strategy that is malformed.
func CheckStrategy(s artifact.Strategy) error {
	for _, action := range []artifact.Action{s.Own, s.Calls} {
		if parsed, _ := artifact.ParseAction(action.String()); parsed != action {
			return artifact.Refuse(artifact.Invalid, `an action is "", "skip" or "run-only", not %.40q`, string(action))
		}
	}
	return nil
}

// CheckClaim refuses a claim that is malformed.
func CheckClaim(c *artifact.Claim) error {
	if len(c.Failure) > maxFailure || len(c.Awaits) > maxName {
		return artifact.Refuse(artifact.Invalid, "a claim's failure has at most %d bytes, and its workers %d", maxFailure, maxName)
	}
	return checkText("worker", c.Worker, maxName)
}

// AdminName is the name of the daemon's own token.
const AdminName = "(admin)"

// tokenName excludes [AdminName].
var tokenName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,127}$`)
})

// CheckTokenRequest refuses a request that is malformed.
func CheckTokenRequest(r *artifact.TokenRequest) error {
	roles := []artifact.Role{artifact.RoleRead, artifact.RoleWrite, artifact.RoleExecute, artifact.RoleAdmin}
	unknown := slices.IndexFunc(r.Roles, func(role artifact.Role) bool { return !slices.Contains(roles, role) })
	switch {
	case unknown >= 0:
		return artifact.Refuse(artifact.Invalid, "%.40q is not a role; the roles are %v", r.Roles[unknown], roles)
	case len(r.Roles) == 0 || len(r.Roles) > len(roles):
		return artifact.Refuse(artifact.Invalid, "a token has one or more of the roles %v", roles)
	case slices.Contains(r.Roles, artifact.RoleAdmin) && len(r.Namespaces) > 0:
		return artifact.Refuse(artifact.Invalid, "an admin token can make other tokens, so it cannot be limited to namespaces")
	case slices.Contains(r.Roles, artifact.RoleAdmin) && len(r.Scopes)+len(r.ReadScopes) > 0:
		return artifact.Refuse(artifact.Invalid, "an admin token can make other tokens, so it cannot be limited to scopes")
	case len(r.Scopes) == 0 && len(r.ReadScopes) > 0 && slices.ContainsFunc(r.Roles, func(role artifact.Role) bool { return role != artifact.RoleRead }):
		return artifact.Refuse(artifact.Invalid, "a token that writes or executes needs a scope of its own, besides those that it reads")
	case len(r.Scopes)+len(r.ReadScopes) > maxTokenNamespaces:
		return artifact.Refuse(artifact.Invalid, "a token lists at most %d scopes", maxTokenNamespaces)
	case len(r.Namespaces) > maxTokenNamespaces:
		return artifact.Refuse(artifact.Invalid, "a token lists at most %d namespaces, not %d", maxTokenNamespaces, len(r.Namespaces))
	case r.Lifetime < 0 || r.Lifetime > maxLifetime:
		return artifact.Refuse(artifact.Invalid, "a token's lifetime is up to 100 years, or 0 for no end")
	case r.SHA256.IsZero() || r.SHA256 == artifact.Sum(nil):
		return artifact.Refuse(artifact.Invalid, "a token needs the sha256 of a secret that is not empty")
	}
	for _, namespace := range r.Namespaces {
		if err := checkText("namespace", namespace, maxNamespace); err != nil {
			return err
		}
		if strings.ContainsAny(strings.TrimSuffix(namespace, "*"), "/*") {
			return artifact.Refuse(artifact.Invalid, "namespace %q has a slash, or a * before its end", namespace)
		}
	}
	if err := CheckScopePatterns(&r.Grant); err != nil {
		return err
	}
	return CheckTokenName(r.Name)
}

// CheckScopePatterns checks the scopes of a grant, each of which may end in *.
func CheckScopePatterns(g *artifact.Grant) error {
	for _, pattern := range slices.Concat(g.Scopes, g.ReadScopes) {
		if _, err := ParseScope(strings.TrimSuffix(pattern, "*")); err != nil && pattern != "*" {
			return err
		}
	}
	return nil
}

// CheckTokenName refuses what cannot name a token. That keeps a secret, given by mistake, out of the log.
func CheckTokenName(name string) error {
	if strings.HasPrefix(name, artifact.SecretPrefix) {
		return artifact.Refuse(artifact.Invalid, "that is a token's secret, where its name is needed")
	}
	if !tokenName().MatchString(name) {
		return artifact.Refuse(artifact.Invalid, "a token's name is 1 to 128 letters, digits and .-_@, and starts with a letter or digit")
	}
	return nil
}

func checkText(what, text string, limit int) error {
	switch {
	case text == "" || len(text) > limit:
		return artifact.Refuse(artifact.Invalid, "a %s has 1 to %d bytes, not %d", what, limit, len(text))
	case !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl):
		return artifact.Refuse(artifact.Invalid, "%s %q has control characters or is not UTF-8", what, text)
	}
	return nil
}
