package storeapi

import (
	"math"

	"github.com/artifactd/artifactd/artifact"
)

// maxHitCount is where a sum of hits or milliseconds stops, so that it stays exact in JSON.
const maxHitCount = 1<<53 - 1

// A HitCount sums up hits on one code.
type HitCount struct {
	Hits        int64 `json:"hits"`
	SavedMillis int64 `json:"saved,omitempty"`
}

// Plus returns the sum of two counts.
func (c HitCount) Plus(other HitCount) HitCount {
	return HitCount{min(c.Hits+other.Hits, maxHitCount), min(c.SavedMillis+other.SavedMillis, maxHitCount)}
}

// Hits are counts by code.
type Hits map[artifact.Digest]HitCount

// maxSecondsSaved bounds what one hit may claim.
const maxSecondsSaved = 1e7

// SumHits adds up the hits of a report, and refuses one that is malformed.
func SumHits(served []artifact.Served) (Hits, error) {
	hits := Hits{}
	for _, hit := range served {
		if valid := 0 <= hit.SecondsSaved && hit.SecondsSaved <= maxSecondsSaved; !valid {
			return nil, artifact.Refuse(artifact.Invalid, "a hit saves 0 to %.0f seconds, not %v", maxSecondsSaved, hit.SecondsSaved)
		}
		hits[hit.Code] = hits[hit.Code].Plus(HitCount{1, int64(math.Round(hit.SecondsSaved * 1000))})
	}
	return hits, nil
}
