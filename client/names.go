package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/artifactd/artifactd/artifact"
)

// History lists what a name has pointed at, newest first.
func (c *Client) History(ctx context.Context, name string) (history []artifact.Binding, err error) {
	err = c.call(ctx, http.MethodGet, "/v1/history?name="+url.QueryEscape(name), nil, &history)
	return history, err
}

// Tag points a name at a stored code. If it pointed at another, what depends on the name is invalidated.
func (c *Client) Tag(ctx context.Context, code artifact.Digest, name string) (move *artifact.Move, err error) {
	request := struct {
		Name string          `json:"name"`
		Code artifact.Digest `json:"code"`
	}{name, code}
	err = c.call(ctx, http.MethodPost, "/v1/tag", request, &move)
	return move, err
}

// Untag deletes a name with its history, and invalidates what depends on the name. The code stays.
func (c *Client) Untag(ctx context.Context, name string) (fallout *artifact.Fallout, err error) {
	err = c.call(ctx, http.MethodPost, "/v1/untag", map[string]string{"name": name}, &fallout)
	return fallout, err
}

// Rollback points a name at the code before; each further call goes one more step back. Unless
// from is zero, it fails with [artifact.Conflict] if the name does not point at that code now.
func (c *Client) Rollback(ctx context.Context, name string, from artifact.Digest) (move *artifact.Move, err error) {
	request := struct {
		Name string          `json:"name"`
		From artifact.Digest `json:"from,omitzero"`
	}{name, from}
	err = c.call(ctx, http.MethodPost, "/v1/rollback", request, &move)
	return move, err
}

// RemoveCode deletes a code with its names, entries and source; [Client.Collect] then frees its space.
// If entries of other codes depend on it, it fails with [artifact.Conflict] unless it is forced.
func (c *Client) RemoveCode(ctx context.Context, code artifact.Digest, opts artifact.RemoveOptions) (removal *artifact.Removal, err error) {
	err = c.call(ctx, http.MethodPost, "/v1/codes/"+code.String()+"/remove", opts, &removal)
	return removal, err
}
