package client

import (
	"context"
	"net/http"
	"slices"

	"github.com/artifactd/artifactd/artifact"
)

// Sign adds signatures to a stored code, its names and its valid entries, all or none.
// The cluster refuses one that does not match what it holds.
func (c *Client) Sign(ctx context.Context, set artifact.SignatureSet) (artifact.Revision, error) {
	var answer struct{ Revision artifact.Revision }
	err := c.call(ctx, http.MethodPost, "/v1/sign", set, &answer)
	return answer.Revision, err
}

// publishPath gives a signed publication a route that the first release lacks, since that would drop the signatures.
func publishPath(p *artifact.Publication) string {
	isSigned := func(e artifact.Entry) bool { return len(e.Signatures) > 0 }
	if len(p.Code.Signatures)+len(p.NameSignatures) > 0 || slices.ContainsFunc(p.Entries, isSigned) {
		return "/v1/publish/signed"
	}
	return "/v1/publish"
}
