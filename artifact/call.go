package artifact

import "time"

// A Call asks a daemon to run a code.
type Call struct {
	Code     string   `json:"code"` // a name or a unique prefix of a hash
	Inputs   []Tensor `json:"-"`    // in the code's order
	RunOnly  bool     `json:"run_only,omitempty"`
	Revision Revision `json:"revision,omitempty"` // pins the world, if set
	Seed     uint64   `json:"seed,omitempty"`
	Profile  bool     `json:"profile,omitempty"`

	// Reuse holds outputs of an earlier call, whose memory a client may fill again.
	Reuse []Tensor `json:"-"`
}

// An Answer is the result of a [Call].
type Answer struct {
	Code       Digest   `json:"code"`
	Entry      Digest   `json:"entry"`
	Source     string   `json:"source"` // precompiled, cached or compiled
	ArenaBytes int64    `json:"arena_bytes"`
	Profile    []Span   `json:"profile,omitempty"`
	Outputs    []Tensor `json:"-"`
}

// A Span is the time that one task took, from its first tile to its last.
type Span struct {
	Name     string        `json:"name"`
	Kernel   string        `json:"kernel"`   // the kernel's symbol
	Start    time.Duration `json:"start_ns"` // since the run began
	Duration time.Duration `json:"duration_ns"`
	Thread   int           `json:"thread"` // the one that began the task; 0 is the caller's
}
