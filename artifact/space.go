package artifact

import "time"

// A Quota limits the bytes that a scope, or one namespace in it, may name.
type Quota struct {
	// Scope may end in *, for all the scopes together that start with the rest of it.
	Scope string `json:"scope"`
	// Namespace is empty for the whole scope. [CodesNamespace] stands for its codes and entries.
	Namespace string `json:"namespace,omitempty"`
	Limit     int64  `json:"limit"`
	Used      int64  `json:"used,omitempty"` // set only in an answer, to the part that the caller may read
}

// A SpaceReport says what fills a store, as far as the caller may read it. Each list but Quotas has the largest first.
type SpaceReport struct {
	Scopes     []SpaceUse `json:"scopes"`
	Namespaces []SpaceUse `json:"namespaces"`
	Codes      []SpaceUse `json:"codes"` // the largest 1,000
	Quotas     []Quota    `json:"quotas"`

	// These describe the whole store, and are 0 for a token that is not an admin.
	Stored      int64 `json:"stored"`      // as in [Usage], with shared blobs counted once
	Collectable int64 `json:"collectable"` // what a collection would free now
	Retained    int64 `json:"retained"`    // what more it would free with no retention
}

// A SpaceUse is what a scope, a namespace or a code names. Blobs count in full, whoever else has them.
type SpaceUse struct {
	Scope     string   `json:"scope"`
	Namespace string   `json:"namespace,omitempty"`
	Code      Digest   `json:"code,omitzero"`
	Names     []string `json:"names,omitempty"` // of the code, or else its label
	Entries   int64    `json:"entries"`
	Objects   int64    `json:"objects"`
	Bytes     int64    `json:"bytes"`
	Quota     int64    `json:"quota,omitempty"` // set on this very scope or namespace
}

// A Write says who stored an object, an entry or a name, and when.
type Write struct {
	Kind  string    `json:"kind"` // "object", "entry" or "name"
	Scope string    `json:"scope"`
	Token string    `json:"token,omitempty"` // its name, where there are tokens
	Time  time.Time `json:"time,omitzero"`   // zero if it was at cluster version 1

	Namespace string `json:"namespace,omitempty"`
	Key       string `json:"key,omitempty"`
	Blob      Blob   `json:"blob,omitzero"` // an object's content

	Code  Digest `json:"code,omitzero"`
	Entry Digest `json:"entry,omitzero"`
	Name  string `json:"name,omitempty"`
	// After is the code that a name points at after a [Purge], or zero if it is gone then.
	After Digest `json:"after,omitzero"`
}

// Writes is one page of a list. It may be empty although more follow.
type Writes struct {
	Writes []Write `json:"writes"`
	Next   string  `json:"next,omitempty"` // where the next page starts; empty on the last
}

// A Purge asks to remove one page of what a token has written, in every scope.
type Purge struct {
	Token  string    `json:"token"`          // its name
	Since  time.Time `json:"since,omitzero"` // rounded down to a second; zero for ever
	DryRun bool      `json:"dry_run,omitempty"`
	From   string    `json:"from,omitempty"` // the Next of the page before
}
