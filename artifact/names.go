package artifact

import "time"

// A Binding is one line of a name's history: a time at which the name was pointed at a code.
type Binding struct {
	Code Digest `json:"code"`

	// These are zero for a binding that was made at cluster version 1. A job's has only a time and a token, where there are tokens.
	Revision Revision  `json:"revision,omitempty"`
	Time     time.Time `json:"time,omitzero"`
	Action   string    `json:"action,omitempty"` // "load", "tag" or "rollback"
	Token    string    `json:"token,omitempty"`  // its name, where there are tokens

	Current    bool `json:"current,omitempty"`     // the name points at the code now
	Previous   bool `json:"previous,omitempty"`    // a rollback would return here
	RolledBack bool `json:"rolled_back,omitempty"` // a rollback has undone it, and later ones pass over it
	Removed    bool `json:"removed,omitempty"`     // the store no longer holds the code
}

// A Move is the result of pointing a name at a code.
type Move struct {
	Name     string `json:"name"`
	Code     Digest `json:"code"`
	Previous Digest `json:"previous,omitzero"` // what the name pointed at until then, which may be Code
	Entries  int    `json:"entries"`           // the valid entries of Code
	Fallout         // the entries that depended on the name
}

// RemoveOptions are the choices for deleting a code.
type RemoveOptions struct {
	Force  bool `json:"force,omitempty"`   // invalidate the entries that depend on it, instead of refusing
	DryRun bool `json:"dry_run,omitempty"` // only report what would happen
}

// A Removal is the result of deleting a code.
type Removal struct {
	Code    Digest   `json:"code"`
	Names   []string `json:"names"`   // deleted with it
	Entries int      `json:"entries"` // its valid entries
	// PreviousOf lists the names that a rollback would have pointed at the code.
	PreviousOf []string `json:"previous_of,omitempty"`
	Fallout             // the entries of other codes that depended on it
}
