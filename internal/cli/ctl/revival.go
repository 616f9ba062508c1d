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

// lastAccepted returns the Began with which to publish a bundle, which was compiled at an unknown
// time: the last revision at which the store is known to have accepted all its entries. The store
// then refuses it if a dependency was invalidated later; this returns an error if its code was.
//
// origin is the store and revision that the bundle was exported from. An entry that the store has
// no record of counts as compiled just now, unless its code has ever been invalidated here.
func lastAccepted(p *artifact.Publication, origin artifact.Cursor, timeline *artifact.State) (artifact.Revision, error) {
	var exported artifact.Revision
	if origin.History == timeline.History && origin.Revision <= timeline.Revision {
		exported = origin.Revision
	}
	latest := map[artifact.Digest]*artifact.Record{}
	for i := range timeline.Entries {
		latest[timeline.Entries[i].ID()] = &timeline.Entries[i]
	}
	inherited, began := artifact.JoinEdges(timeline.Depends, p.Depends), timeline.Revision
	for i := range p.Entries {
		accepted := exported
		if r := latest[p.Entries[i].ID()]; r != nil {
			if r.Closed == 0 && slices.Equal(r.Inherited, inherited) {
				continue // the store keeps the entry that it has
			}
			// An ID leaves out the blobs, but a written bundle's code hash covers its files.
			if p.Code.Language == artifact.BundleLanguage || slices.Equal(r.Blobs(), p.Entries[i].Blobs()) {
				accepted = max(accepted, r.Published)
			}
		}
		if timeline.Invalidated > accepted {
			return 0, fmt.Errorf("code %s, or something that it depends on, was invalidated at revision %d", p.Code.Hash.Short(), timeline.Invalidated)
		}
		if accepted != 0 {
			began = min(began, accepted)
		}
	}
	return began, nil
}
