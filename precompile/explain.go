package precompile

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/guard"
	"github.com/artifactd/artifactd/internal/format/signing"
)

// A Verdict says whether one entry serves some inputs on this machine.
type Verdict struct {
	Entry      artifact.Digest `json:"entry"`
	Kind       artifact.Kind   `json:"kind"`
	Annotation string          `json:"annotation,omitempty"`
	Scope      string          `json:"scope,omitempty"` // the shared scope that has it
	Hit        bool            `json:"hit"`
	// Reasons are those that do not depend on the inputs: an invalidation, the
	// target, the backend, a signature or an entry that cannot be read.
	Reasons []string        `json:"reasons,omitempty"`
	Guards  []guard.Failure `json:"guards,omitempty"`
	// SignedBy lists the keys, trusted or not, whose signatures match the entry.
	SignedBy []string `json:"signed_by,omitempty"`
}

// Explain gives a verdict on each entry that the store has or lately had, in the
// order in which a new worker tries them, and then on those that are not valid, newest
// first. No ID is listed twice. With nil inputs it skips the guards, and no verdict is a hit.
func (f *Function) Explain(ctx context.Context, inputs []artifact.Tensor, opts RunOptions) ([]Verdict, error) {
	timeline, err := f.d.config.Store.Timeline(ctx, f.hash.String(), f.d.config.Revision)
	if err != nil {
		return nil, err
	}
	at := cmp.Or(f.d.config.Revision, timeline.Revision)
	var precompiled, cached, others []artifact.Record
	for _, r := range inAdmissionOrder(timeline.Entries) {
		switch {
		case !r.ValidAt(at):
			others = append(others, r)
		case r.Kind == artifact.Precompiled:
			precompiled = append(precompiled, r)
		default:
			cached = append(cached, r)
		}
	}
	slices.Reverse(cached)
	valid := slices.Concat(precompiled, cached)
	anyBackend := opts.RunOnly || timeline.Strategy.Own == artifact.RunOnly || f.d.config.Compiler == nil

	best := f.d.bestTargets(f.d.keys.TrustedEntries(valid, f.hash))
	slices.Reverse(others)

	verdicts, listed := []Verdict{}, map[artifact.Digest]bool{}
	for _, r := range slices.Concat(valid, others) {
		v := Verdict{Entry: r.ID(), Kind: r.Kind, Annotation: r.Annotation, Scope: r.Scope}
		if listed[v.Entry] { // an earlier build of a variant that was published again
			continue
		}
		listed[v.Entry] = true
		because := func(format string, args ...any) { v.Reasons = append(v.Reasons, fmt.Sprintf(format, args...)) }
		if r.Published > at {
			because("published at revision %d, after the pinned %d", r.Published, at)
		} else if !r.ValidAt(at) {
			because("%s at revision %d", r.Cause, r.Closed)
		}
		v.SignedBy = signing.EntryMessage(&r.Entry).Signers(r.Signatures)
		if err := f.d.keys.CheckEntry(&r.Entry, f.hash); err != nil {
			because("signature: %v", err)
		}
		if timeline.Strategy.Own == artifact.Skip {
			because("the code's strategy is skip")
		}
		if err := r.Target.Fits(f.d.host); err != nil {
			because("target: %v", err)
		} else if better := best.betterThan(&r.Entry); better != nil {
			because("target: the same variant for %v suits this machine better", better)
		}
		if r.Kind == artifact.JIT && !anyBackend && r.Backend != f.d.backend {
			because("backend: expected %q, and this is %q", r.Backend, f.d.backend)
		}
		if guards, err := parseEntry(&r.Entry, f.hash); err != nil {
			because("refused: %v", err)
		} else if inputs != nil {
			v.Guards, err = guards.Explain(&guard.Frame{Inputs: inputs})
			if err != nil {
				return nil, err
			}
			v.Hit = len(v.Reasons)+len(v.Guards) == 0
		}
		verdicts = append(verdicts, v)
	}
	return verdicts, nil
}
