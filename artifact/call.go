package artifact

import "time"

// A Call asks a daemon to run a code.
type Call struct {
	Code     string   `json:"code"` // a name or a unique prefix of a hash
	Inputs   []Tensor `json:"-"`    // in the code's order, unless InputNames is set
	RunOnly  bool     `json:"run_only,omitempty"`
	Revision Revision `json:"revision,omitempty"` // if set, names and entries are as of this revision
	Seed     uint64   `json:"seed,omitempty"`
	Profile  bool     `json:"profile,omitempty"`

	// ResolvedFrom is the name or prefix that a client has itself resolved to the hash in Code.
	// A daemon with trusted keys checks that it stands for that code.
	ResolvedFrom string `json:"resolved_from,omitempty"`

	// Reuse holds outputs of an earlier call, whose memory a client may fill again.
	Reuse []Tensor `json:"-"`

	// InputNames, if set, names each of Inputs. If any is the name of one of the
	// code's inputs, all must be, and their order does not matter.
	InputNames []string `json:"-"`
}

// An Answer is the result of a [Call].
type Answer struct {
	Code       Digest   `json:"code"`
	Entry      Digest   `json:"entry"`
	Source     string   `json:"source"` // precompiled, cached or compiled
	ArenaBytes int64    `json:"arena_bytes"`
	Profile    []Span   `json:"profile,omitempty"`
	Outputs    []Tensor `json:"-"` // in the code's order

	// OutputNames names each of Outputs. It may be nil if the daemon is of a
	// version that sends no names and the call had none either.
	OutputNames []string `json:"-"`
}

// A Span is the time that one task took, from its first tile to its last.
type Span struct {
	Name     string        `json:"name"`
	Kernel   string        `json:"kernel"`   // the kernel's symbol
	Start    time.Duration `json:"start_ns"` // since the run began
	Duration time.Duration `json:"duration_ns"`
	Thread   int           `json:"thread"` // the one that began the task; 0 is the caller's
}
