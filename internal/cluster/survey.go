package cluster

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/system/stats"
)

// maxMissingListed bounds the blobs that a node names in a survey. Past it, the count of lost ones may be too low.
const maxMissingListed = 256

// A surveyAnswer is what a node tells another about itself.
type surveyAnswer struct {
	stats.Vitals
	Missing []artifact.Digest `json:"missing,omitempty"`
}

// lowestDigests picks by order, so that nodes that lack the same blobs name the same ones.
func lowestDigests(blobs []artifact.Blob) (digests []artifact.Digest) {
	for _, blob := range blobs {
		digests = append(digests, blob.Digest)
	}
	slices.SortFunc(digests, func(a, b artifact.Digest) int { return bytes.Compare(a[:], b[:]) })
	return digests[:min(len(digests), maxMissingListed)]
}

// Survey asks every member for its vitals, and sorts them by ID.
func (h *Health) Survey(ctx context.Context) []stats.Vitals {
	members, newest, leads := h.raft.Members(), h.dir.Store.Index(), h.raft.IsLeader()
	if _, isMember := peer.Find(members, h.net.Self().ID); !isMember {
		return []stats.Vitals{h.Vitals()}
	}
	ctx, cancel := context.WithTimeout(ctx, peer.SurveyWait)
	defer cancel()
	var answered, silent []stats.Vitals
	lackedBy := map[artifact.Digest]int{}
	for _, r := range h.vitalsCall.AtEach(ctx, members, peer.None{}) {
		if r.Err != nil {
			silent = append(silent, h.silentVitals(r.Member, r.Err))
			continue
		}
		answered = append(answered, r.Out.Vitals)
		h.lastAnswers.Store(r.Name(), r.Out.Vitals)
		for _, digest := range r.Out.Missing {
			lackedBy[digest]++
		}
		if !leads { // the leader's index from before the survey does not count the survey's own time as lag
			newest = max(newest, r.Out.Index)
		}
	}
	lost := 0
	for _, nodes := range lackedBy {
		if nodes == len(answered) {
			lost++
		}
	}
	for i, v := range answered {
		answered[i].Lag, answered[i].Lost = newest-min(newest, v.Index), lost
	}
	all := slices.Concat(answered, silent)
	slices.SortFunc(all, func(a, b stats.Vitals) int { return strings.Compare(a.ID, b.ID) })
	return all
}

// silentVitals describes a member that did not answer. It keeps its last counts, so that sums over the nodes do not drop.
func (h *Health) silentVitals(m peer.Member, err error) stats.Vitals {
	stored, _ := h.lastAnswers.Load(m.Name())
	last, _ := stored.(stats.Vitals)
	return stats.Vitals{
		Node:    artifact.Node{ID: m.Name(), Address: m.Address, Role: role(m, false), Problem: err.Error()},
		Lookups: last.Lookups, Evictions: last.Evictions,
	}
}
