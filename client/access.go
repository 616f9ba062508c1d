package client

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// WithAuthorities trusts these certificate authorities instead of the system's.
// It has no effect on a transport given by [WithTransport].
func WithAuthorities(authorities *x509.CertPool) Option {
	return func(c *Client) { c.transport.TLSClientConfig = &tls.Config{RootCAs: authorities} }
}

// CreateToken makes a token that lasts for lifetime, or for ever if that is 0.
// The secret is made here, and the cluster is told only its digest.
func (c *Client) CreateToken(ctx context.Context, grant artifact.Grant, lifetime time.Duration) (secret string, token artifact.Token, err error) {
	if lifetime != 0 && lifetime < time.Second {
		return "", token, fmt.Errorf("a token lasts for a second at least, not %v", lifetime)
	}
	secret = artifact.SecretPrefix + rand.Text()
	if len(grant.Scopes)+len(grant.ReadScopes) > 0 {
		secret = storeapi.ScopedSecretPrefix + rand.Text()
	}
	request := artifact.TokenRequest{Grant: grant, SHA256: artifact.Sum([]byte(secret)), Lifetime: int64(lifetime / time.Second)}
	if err := c.call(ctx, http.MethodPost, "/v1/tokens", request, &token); err != nil {
		return "", token, err
	}
	return secret, token, nil
}

// Tokens lists the cluster's tokens by name.
func (c *Client) Tokens(ctx context.Context) (tokens []artifact.Token, err error) {
	err = c.call(ctx, http.MethodGet, "/v1/tokens", nil, &tokens)
	return tokens, err
}

// RevokeToken removes a token. Once it returns, no node accepts the token.
func (c *Client) RevokeToken(ctx context.Context, name string) error {
	return c.call(ctx, http.MethodDelete, "/v1/tokens/"+url.PathEscape(name), nil, nil)
}

// AuditLog returns a page of the records whose serials are above after, oldest first. The last page is empty.
func (c *Client) AuditLog(ctx context.Context, after uint64) (records []artifact.AuditRecord, err error) {
	err = c.call(ctx, http.MethodGet, fmt.Sprint("/v1/audit?after=", after), nil, &records)
	return records, err
}
