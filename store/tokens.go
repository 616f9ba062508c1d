package store

import (
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const (
	tokensTable     kv.Table = "tokens"      // SHA-256 of the secret → artifact.Token
	tokenNamesTable kv.Table = "token-names" // name → SHA-256 of the secret
)

const maxTokens = 10_000

func (s *replica) Token(digest artifact.Digest) (token artifact.Token, found bool, err error) {
	err = s.view(func(v *view) error {
		token, found = lookup[artifact.Token](v, tokensTable, digest[:])
		return nil
	})
	return token, found, err
}

func (v *view) Tokens() ([]artifact.Token, error) {
	tokens := []artifact.Token{}
	for _, digest := range v.kv.Scan(tokenNamesTable, nil, nil) {
		tokens = append(tokens, decode[artifact.Token](v.kv.Get(tokensTable, digest)))
	}
	return tokens, nil
}

func (tx *txn) CreateToken(r *artifact.TokenRequest) (artifact.Token, error) {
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
	tx.takeRevision()
	tx.kv.Put(tokenNamesTable, []byte(r.Name), r.SHA256[:])
	tx.kv.Put(tokensTable, r.SHA256[:], encode(token))
	return token, nil
}

func (tx *txn) RevokeToken(name string) error {
	digest := tx.kv.Get(tokenNamesTable, []byte(name))
	if digest == nil {
		return artifact.Refuse(artifact.NotFound, "there is no token named %s", name)
	}
	tx.takeRevision()
	tx.kv.Delete(tokensTable, digest)
	tx.kv.Delete(tokenNamesTable, []byte(name))
	return nil
}

func (v *view) countTokens() (count int) {
	for range v.kv.Scan(tokenNamesTable, nil, nil) {
		count++
	}
	return count
}

func (tx *txn) dropExpiredTokens() (dropped int) {
	for digest, row := range tx.kv.Scan(tokensTable, nil, nil) {
		if token := decode[artifact.Token](row); token.Expired(tx.changeTime()) {
			tx.kv.Delete(tokenNamesTable, []byte(token.Name))
			tx.kv.Delete(tokensTable, digest)
			dropped++
		}
	}
	return dropped
}
