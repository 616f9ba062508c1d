package remote

import (
	"context"

	"github.com/artifactd/artifactd/artifact"
)

// Report counts the look-ups of remote calls apart from those of workers.
func (r replica) Report(_ context.Context, tally artifact.Tally) error {
	tally.Client = "remote"
	return r.Lookups().Add(tally)
}
