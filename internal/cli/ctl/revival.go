package ctl

import (
	"fmt"
	"slices"

	"github.com/artifactd/artifactd/artifact"
)

// A revivalError refuses a bundle that would bring invalidated code back.
type revivalError struct {
	path  string
	cause error
}

func (e revivalError) Error() string {
	return fmt.Sprintf("%s may hold invalidated code: %v; build it again, or use load --revive to bring it back", e.path, e.cause)
}

// lastTrusted returns the last revision at which the store is known to have accepted all the
// entries of a bundle, and an error if their code has been invalidated since. A bundle was compiled
// before it is loaded, so that revision is its Began, against which the store checks every edge.
//
// world is the code's timeline, and origin is the bundle's. An entry that the store has no trace
// of counts as compiled just now, unless its code has ever been invalidated here.
func lastTrusted(p *artifact.Publication, origin artifact.Cursor, world *artifact.State) (artifact.Revision, error) {
	var exported artifact.Revision
	if origin.History == world.History && origin.Revision <= world.Revision {
		exported = origin.Revision
	}
	latest := map[artifact.Digest]*artifact.Record{}
	for i := range world.Entries {
		latest[world.Entries[i].ID()] = &world.Entries[i]
	}
	inherited, began := artifact.JoinEdges(world.Depends, p.Depends), world.Revision
	for i := range p.Entries {
		trusted := exported
		if r := latest[p.Entries[i].ID()]; r != nil {
			if r.Closed == 0 && slices.Equal(r.Inherited, inherited) {
				continue // the store keeps the entry that it has
			}
			// An ID leaves out the blobs, but a written bundle's code hash covers its files.
			if p.Code.Language == artifact.BundleLanguage || slices.Equal(r.Blobs(), p.Entries[i].Blobs()) {
				trusted = max(trusted, r.Published)
			}
		}
		if world.Invalidated > trusted {
			return 0, fmt.Errorf("code %s, or something that it depends on, was invalidated at revision %d", p.Code.Hash.Short(), world.Invalidated)
		}
		if trusted != 0 {
			began = min(began, trusted)
		}
	}
	return began, nil
}
