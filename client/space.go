package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/artifactd/artifactd/artifact"
)

// Space says what fills the scopes and namespaces that the token may read.
func (c *Client) Space(ctx context.Context) (space *artifact.SpaceReport, err error) {
	err = c.call(ctx, http.MethodGet, "/v1/space", nil, &space)
	return space, err
}

// Quotas lists the quotas of [Client.Space], and is quick however much is stored.
func (c *Client) Quotas(ctx context.Context) (quotas []artifact.Quota, err error) {
	err = c.call(ctx, http.MethodGet, "/v1/quotas", nil, &quotas)
	return quotas, err
}

// SetQuotas sets quotas in one step, and removes those whose limit is 0. One without a scope is in the client's own.
func (c *Client) SetQuotas(ctx context.Context, quotas []artifact.Quota) error {
	return c.call(ctx, http.MethodPost, "/v1/quotas", quotas, nil)
}

// Objects lists a page of a namespace's objects in the client's own scope, in the order of their keys, which start
// with prefix. from is empty, or the Next of the page before. A page has at most limit, and never more than 1,000.
func (c *Client) Objects(ctx context.Context, namespace, prefix, from string, limit int) (page *artifact.Writes, err error) {
	query := url.Values{"namespace": {namespace}, "prefix": {prefix}, "from": {from}, "limit": {strconv.Itoa(limit)}}
	err = c.call(ctx, http.MethodGet, "/v1/objects?"+query.Encode(), nil, &page)
	return page, err
}

// Purge removes one page of what a token has written, or only lists it. Repeat it until the page has no Next.
func (c *Client) Purge(ctx context.Context, request artifact.Purge) (page *artifact.Writes, err error) {
	err = c.call(ctx, http.MethodPost, "/v1/purge", request, &page)
	return page, err
}
