// Package admit decides whether a publication may enter a store.
package admit

import (
	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/guard"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Publication refuses a publication that is malformed, or whose guards no worker could load.
func Publication(p *artifact.Publication) error {
	if err := storeapi.CheckPublication(p); err != nil {
		return err
	}
	for i := range p.Entries {
		if _, err := guard.Parse(p.Entries[i].Guards); err != nil {
			return artifact.Refuse(artifact.Invalid, "entry %d: %v", i, err)
		}
	}
	return nil
}
