package client

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"

	"github.com/artifactd/artifactd/artifact"
)

// Report adds a tally to the cluster's metrics. It makes one try, on the server
// that last answered, since a retry might be counted twice.
func (c *Client) Report(ctx context.Context, tally artifact.Tally) error {
	body, err := json.Marshal(tally)
	if err != nil {
		return err
	}
	r := request{method: http.MethodPost, path: "/v1/report", body: bytes.NewReader(body), size: int64(len(body))}
	return c.exchange(ctx, c.servers[c.preferred.Load()], r, nil)
}
