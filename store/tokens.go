package store

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const (
	tokensTable     kv.Table = "tokens"      // SHA-256 of the secret → artifact.Token
	tokenNamesTable kv.Table = "token-names" // name → SHA-256 of the secret
)

const (
	maxTokens          = 10_000
	maxTokenNamespaces = 256
	maxLifetime        = 100 * 365 * 24 * 60 * 60 // seconds
)

// tokenName leaves out the name of a daemon's own token, which is in brackets.
var tokenName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,127}$`)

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
	return CheckTokenName(r.Name)
}

// CheckTokenName refuses what cannot name a token. That keeps a secret, given by mistake, out of the log.
func CheckTokenName(name string) error {
	if strings.HasPrefix(name, artifact.SecretPrefix) {
		return artifact.Refuse(artifact.Invalid, "that is a token's secret, where its name is needed")
	}
	if !tokenName.MatchString(name) {
		return artifact.Refuse(artifact.Invalid, "a token's name is 1 to 128 letters, digits and .-_@, and starts with a letter or digit")
	}
	return nil
}

// Token returns the token whose secret has the given digest, even during a restore.
func (s *Store) Token(digest artifact.Digest) (token artifact.Token, found bool, err error) {
	err = s.view(func(v *View) error {
		row := v.kv.Get(tokensTable, digest[:])
		if found = row != nil; found {
			token = decode[artifact.Token](row)
		}
		return nil
	})
	return token, found, err
}

// Tokens lists the tokens by name.
func (v *View) Tokens() ([]artifact.Token, error) {
	tokens := []artifact.Token{}
	for _, digest := range v.kv.Scan(tokenNamesTable, nil, nil) {
		tokens = append(tokens, decode[artifact.Token](v.kv.Get(tokensTable, digest)))
	}
	return tokens, nil
}

// CreateToken adds a token, in the place of an expired one if need be. The
// request must have passed [CheckTokenRequest].
func (tx *Tx) CreateToken(r *artifact.TokenRequest) (artifact.Token, error) {
	token := artifact.Token{Grant: r.Grant, Created: tx.changeTime()}
	if r.Lifetime > 0 {
		token.Expires = token.Created.Add(time.Duration(r.Lifetime) * time.Second)
	}
	count := tx.countTokens()
	if tx.kv.Get(tokenNamesTable, []byte(r.Name)) != nil || count >= maxTokens {
		count -= tx.dropExpiredTokens()
	}
	switch {
	case tx.kv.Get(tokenNamesTable, []byte(r.Name)) != nil:
		return token, artifact.Refuse(artifact.Conflict, "there is a token named %s already; revoke it or choose another name", r.Name)
	case tx.kv.Get(tokensTable, r.SHA256[:]) != nil:
		return token, artifact.Refuse(artifact.Conflict, "another token has the same secret")
	case count >= maxTokens:
		return token, artifact.Refuse(artifact.Conflict, "a cluster holds at most %d tokens; revoke one first", maxTokens)
	}
	tx.revise()
	tx.kv.Put(tokenNamesTable, []byte(r.Name), r.SHA256[:])
	tx.kv.Put(tokensTable, r.SHA256[:], encode(token))
	return token, nil
}

// RevokeToken removes a token.
func (tx *Tx) RevokeToken(name string) error {
	digest := tx.kv.Get(tokenNamesTable, []byte(name))
	if digest == nil {
		return artifact.Refuse(artifact.NotFound, "there is no token named %s", name)
	}
	tx.revise()
	tx.kv.Delete(tokensTable, digest)
	tx.kv.Delete(tokenNamesTable, []byte(name))
	return nil
}

func (v *View) countTokens() (count int) {
	for range v.kv.Scan(tokenNamesTable, nil, nil) {
		count++
	}
	return count
}

func (tx *Tx) dropExpiredTokens() (dropped int) {
	for digest, row := range tx.kv.Scan(tokensTable, nil, nil) {
		if token := decode[artifact.Token](row); token.Expired(tx.changeTime()) {
			tx.kv.Delete(tokenNamesTable, []byte(token.Name))
			tx.kv.Delete(tokensTable, digest)
			dropped++
		}
	}
	return dropped
}

// changeTime is the proposer's clock. Unlike [Tx.Now], it recovers from a leader whose clock was ahead.
func (tx *Tx) changeTime() time.Time { return tx.change.Time.UTC() }
