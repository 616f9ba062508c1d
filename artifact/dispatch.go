package artifact

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Retention is how long a store keeps what was reset, invalidated or renamed,
// and so how long a job can stay pinned to a revision.
const Retention = 24 * time.Hour

// An Action says how calls to a code are served.
type Action string

// The actions of a [Strategy].
const (
	Default Action = ""         // look up, and compile on a miss
	Skip    Action = "skip"     // neither look up nor compile: interpret
	RunOnly Action = "run-only" // look up under any backend, and never compile
)

// ParseAction reads "default", "skip" or "run-only".
func ParseAction(text string) (Action, error) {
	for _, a := range []Action{Default, Skip, RunOnly} {
		if text == a.String() {
			return a, nil
		}
	}
	return Default, fmt.Errorf("the strategy %.40q is none of default, skip and run-only", text)
}

func (a Action) String() string { return cmp.Or(string(a), "default") }

// A Strategy holds the action for a code and, separately, for what it calls.
type Strategy struct {
	Own   Action `json:"own,omitempty"`
	Calls Action `json:"calls,omitempty"`
}

// String gives the form "name cudnn" or "code 3fa4c1d2e5b6".
func (e Edge) String() string {
	if d, err := ParseDigest(e.To); err == nil && e.Kind != OnName {
		return string(e.Kind) + " " + d.Short()
	}
	return string(e.Kind) + " " + e.To
}

// JoinEdges returns the edges of all the lists, sorted and without repeats.
func JoinEdges(lists ...[]Edge) []Edge {
	all := slices.Concat(lists...)
	slices.SortFunc(all, func(a, b Edge) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.To, b.To)) })
	return slices.Compact(all)
}

// ValidAt reports whether the entry had been published, and not yet closed, at a revision.
func (r *Record) ValidAt(revision Revision) bool {
	return r.Published <= revision && (r.Closed == 0 || revision < r.Closed)
}

// An Invalidation closes every entry that reaches one of its roots. A root that
// is a code, or the name of one, also closes that code's own entries.
// A name also closes the entries whose [Origin] has it as its label.
type Invalidation struct {
	Roots  []Edge `json:"roots"`
	DryRun bool   `json:"dry_run,omitempty"` // only report what would be closed
}

// A Fallout is the result of an invalidation: the entries that it closed.
type Fallout struct {
	Revision Revision `json:"revision"`
	Count    int      `json:"count"`
	Fallen   []Fallen `json:"fallen"` // nearest to the roots first; a long list is cut short, except in a dry run
}

// A Fallen is an invalidated entry, with the step by which it was reached from a root.
type Fallen struct {
	Code  Digest `json:"code"`
	Entry Digest `json:"entry"`
	Via   Edge   `json:"via"`   // its edge whose target was invalidated, or the root that names it
	After int    `json:"after"` // the index of the entry that invalidated that target, or -1 for a root
}

// LeaseTerm is how long a compile lease lasts unless its holder claims it again.
const LeaseTerm = 4 * time.Second

// A Claim asks for, renews or gives up the lease on compiling something.
type Claim struct {
	Subject Digest `json:"subject"`          // the code, backend and target; one compile of each runs at a time
	Variant Digest `json:"variant"`          // the inputs; a failure reaches only those who wait with the same
	Worker  string `json:"worker"`           // unique to this attempt
	Awaits  string `json:"awaits,omitempty"` // the holder that the last answer named
	Renew   bool   `json:"renew,omitempty"`  // only extend a lease that is held
	Release bool   `json:"release,omitempty"`
	Failure string `json:"failure,omitempty"` // with Release, why the compile failed
}

// A Lease answers a claim. The claimant has the lease if it is the Holder.
type Lease struct {
	Revision Revision `json:"revision"`
	Holder   string   `json:"holder"`
	Failure  string   `json:"failure,omitempty"` // why the awaited compile failed
}
