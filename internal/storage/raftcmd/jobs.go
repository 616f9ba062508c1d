package raftcmd

import (
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// ResetEntries drops the entries whose origins match. Its value is their number.
type ResetEntries struct{ artifact.OriginFilter }

func (*ResetEntries) name() string                        { return "reset-entries" }
func (c *ResetEntries) apply(tx storeapi.Tx) (any, error) { return tx.ResetEntries(c.OriginFilter) }

// CountHits adds to the hits of codes.
type CountHits struct {
	Hits storeapi.Hits `json:"hits"`
}

func (*CountHits) name() string { return "count-hits" }
func (c *CountHits) apply(tx storeapi.Tx) (any, error) {
	for code, count := range c.Hits { // in any order, since each writes only its own code's rows
		tx.CountHits(code, count)
	}
	return nil, nil
}

// WithoutOrigins returns the publication as a cluster of version 1 can store it.
func (c *Publish) WithoutOrigins() *Publish {
	plain := *c
	plain.Entries = slices.Clone(c.Entries)
	for i := range plain.Entries {
		plain.Entries[i].Origin = artifact.Origin{}
	}
	return &plain
}
