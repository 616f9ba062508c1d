package client

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service/upload"
)

// Resolve finds the code that a name, or a unique prefix of a hash, stands for.
func (c *Client) Resolve(ctx context.Context, ref string) (artifact.Digest, error) {
	var answer struct{ Code artifact.Digest }
	err := c.call(ctx, http.MethodGet, "/v1/resolve?ref="+url.QueryEscape(ref), nil, &answer)
	return answer.Code, err
}

// State returns all that the cluster holds for a code, with every change acknowledged before the call.
func (c *Client) State(ctx context.Context, code artifact.Digest) (state *artifact.State, err error) {
	err = c.call(ctx, http.MethodGet, "/v1/codes/"+code.String(), nil, &state)
	return state, err
}

// List summarises every code.
func (c *Client) List(ctx context.Context) (list []artifact.Summary, err error) {
	err = c.call(ctx, http.MethodGet, "/v1/codes", nil, &list)
	return list, err
}

// Reset drops a code's precompiled entries, or all of them.
func (c *Client) Reset(ctx context.Context, code artifact.Digest, all bool) (dropped int, revision artifact.Revision, err error) {
	var answer struct {
		Dropped  int
		Revision artifact.Revision
	}
	err = c.call(ctx, http.MethodPost, fmt.Sprintf("/v1/codes/%s/reset?all=%t", code, all), nil, &answer)
	return answer.Dropped, answer.Revision, err
}

// Publish applies a publication whole or not at all. It opens and uploads only
// the blobs that the cluster lacks, and of a large blob only the chunks. So it may open a blob more than once.
func (c *Client) Publish(ctx context.Context, p artifact.Publication, open artifact.BlobOpener) (artifact.Revision, error) {
	body, err := json.Marshal(p)
	if err != nil {
		return 0, artifact.Refuse(artifact.Invalid, "the publication cannot be encoded: %v", err)
	}
	var answer struct{ Revision artifact.Revision }
	uploadID, id := newID(), newID()
	err = c.failover(ctx, func(server string) error { // an upload lives on one server
		publish := func() error {
			r := request{method: http.MethodPost, path: publishPath(&p) + "?upload=" + uploadID, id: id, body: bytes.NewReader(body), size: int64(len(body))}
			return c.exchange(ctx, server, r, &answer)
		}
		return upload.Publish(ctx, publish, open, (&uploader{client: c, server: server, id: uploadID, open: open}).put)
	})
	return answer.Revision, err
}
