package ctl

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/signing"
	"github.com/artifactd/artifactd/precompile"
)

// fewWords is the length of a trait above which only its distinguishing words are shown.
const fewWords = 6

// A JobExplanation is the result of the explain command for the entries of jobs. Only a job
// can check their guards and backend, so it says what the store and their publishers know.
type JobExplanation struct {
	Code    artifact.Digest `json:"code"`    // the first of those explained
	Entries []JobVerdict    `json:"entries"` // newest first
}

// A JobVerdict describes one entry. It is a hit if the store offers it to jobs.
type JobVerdict struct {
	precompile.Verdict
	Code      artifact.Digest   `json:"code"`
	Language  string            `json:"language"`
	Valid     bool              `json:"valid"`
	Published artifact.Revision `json:"published"`
	Time      time.Time         `json:"time,omitzero"`
	Publisher string            `json:"publisher,omitempty"`
	Origin    artifact.Origin   `json:"origin,omitzero"`
	// Differs has the traits that are not the same in all the entries of its language.
	Differs map[string]string `json:"differs,omitempty"`
}

// ExplainJob describes the entries of some timelines at a revision, or with 0 now. No ID is listed twice.
func ExplainJob(timelines []*artifact.State, at artifact.Revision, keys signing.Keys) *JobExplanation {
	byID := map[artifact.Digest]JobVerdict{}
	for _, timeline := range timelines {
		for i := range timeline.Entries {
			if v := jobVerdict(timeline, &timeline.Entries[i], cmp.Or(at, timeline.Revision), keys); !byID[v.Entry].Valid {
				byID[v.Entry] = v
			}
		}
	}
	traits := map[string][]map[string]string{} // by language
	for _, v := range byID {
		if len(v.Origin.Traits) > 0 {
			traits[v.Language] = append(traits[v.Language], v.Origin.Traits)
		}
	}
	shared := map[string]map[string][]string{}
	for language, all := range traits {
		shared[language] = varyingTraits(all)
	}
	e := &JobExplanation{Code: timelines[0].Code.Hash, Entries: []JobVerdict{}}
	for _, v := range byID {
		if len(v.Origin.Traits) > 0 {
			v.Differs = differences(v.Origin.Traits, shared[v.Language])
		}
		e.Entries = append(e.Entries, v)
	}
	slices.SortFunc(e.Entries, func(a, b JobVerdict) int {
		return cmp.Or(cmp.Compare(b.Published, a.Published), slices.Compare(a.Entry[:], b.Entry[:]))
	})
	return e
}

func jobVerdict(timeline *artifact.State, r *artifact.Record, at artifact.Revision, keys signing.Keys) JobVerdict {
	v := JobVerdict{
		Verdict: precompile.Verdict{Entry: r.ID(), Kind: r.Kind, Annotation: r.Annotation, Scope: r.Scope},
		Code:    r.Code, Language: timeline.Code.Language, Valid: r.ValidAt(at),
		Published: r.Published, Time: r.Time, Publisher: r.Publisher, Origin: r.Origin,
	}
	if r.Published > at {
		v.Reasons = append(v.Reasons, fmt.Sprintf("published at revision %d, after the pinned %d", r.Published, at))
	} else if !v.Valid {
		v.Reasons = append(v.Reasons, fmt.Sprintf("%s at revision %d", r.Cause, r.Closed))
	}
	if timeline.Strategy.Own == artifact.Skip {
		v.Reasons = append(v.Reasons, "the code's strategy is skip")
	}
	v.SignedBy = signing.EntryMessage(&r.Entry).Signers(r.Signatures)
	if err := keys.CheckEntry(&r.Entry, timeline.Code.Hash); err != nil {
		v.Reasons = append(v.Reasons, "signature: "+err.Error())
	}
	v.Hit = len(v.Reasons) == 0
	return v
}

// varyingTraits finds the traits that are not the same in all entries, each with the words that all its values share.
func varyingTraits(all []map[string]string) map[string][]string {
	varying := map[string][]string{}
	for _, traits := range all {
		for name, value := range traits {
			if _, known := varying[name]; !known && slices.ContainsFunc(all, func(other map[string]string) bool { return other[name] != value }) {
				varying[name] = strings.Fields(value)
			}
		}
	}
	for name := range varying {
		for _, traits := range all {
			words := strings.Fields(traits[name])
			varying[name] = slices.DeleteFunc(varying[name], func(word string) bool { return !slices.Contains(words, word) })
		}
	}
	return varying
}

// differences returns an entry's values of the varying traits. A long set of words,
// such as a CPU's features, loses those that all share.
func differences(traits map[string]string, varying map[string][]string) map[string]string {
	differs := map[string]string{}
	for name, shared := range varying {
		differs[name] = traits[name]
		if words := strings.Fields(traits[name]); len(shared) > fewWords && !hasRepeats(words) {
			own := slices.DeleteFunc(words, func(word string) bool { return slices.Contains(shared, word) })
			differs[name] = strings.Join(append([]string{"..."}, own...), " ")
		}
	}
	return differs
}

func hasRepeats(words []string) bool {
	return len(slices.Compact(slices.Sorted(slices.Values(words)))) < len(words)
}
