package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/artifactd/artifactd/artifact"
)

// Entries lists the entries whose origins match, newest first, with the closed ones
// that are still kept. It gives at most limit of them, and never more than 1,000.
func (c *Client) Entries(ctx context.Context, filter artifact.OriginFilter, limit int) ([]artifact.Record, error) {
	var answer struct{ Entries []artifact.Record }
	query := url.Values{"job": {filter.Job}, "label": {filter.Label}, "limit": {strconv.Itoa(limit)}}
	err := c.call(ctx, http.MethodGet, "/v1/entries?"+query.Encode(), nil, &answer)
	return answer.Entries, err
}

// ResetEntries drops, in one step, the entries whose origins match, or only counts them. The filter cannot be empty.
func (c *Client) ResetEntries(ctx context.Context, filter artifact.OriginFilter, dryRun bool) (dropped int, revision artifact.Revision, err error) {
	request := struct {
		artifact.OriginFilter
		DryRun bool `json:"dry_run"`
	}{filter, dryRun}
	var answer struct {
		Dropped  int
		Revision artifact.Revision
	}
	err = c.call(ctx, http.MethodPost, "/v1/entries/reset", request, &answer)
	return answer.Dropped, answer.Revision, err
}
