package artifact

import (
	"fmt"
	"strings"
)

// A Refusal is a store's reason for not doing what was asked. It is the body of
// every error that the HTTP API returns.
type Refusal struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
	Missing []Blob `json:"missing,omitempty"` // with MissingBlobs
	// Lasting, with Unavailable, says that the node will probably answer the same for a while, as when its bucket is down.
	Lasting bool `json:"lasting,omitempty"`
}

// A Reason is a class of refusal that a program can act on, with [errors.Is].
// Later releases may add more.
type Reason string

// The reasons for a refusal.
const (
	NotFound     Reason = "not_found"
	Invalid      Reason = "invalid"       // the request is malformed or ambiguous
	Conflict     Reason = "conflict"      // the store's state does not allow it
	MissingBlobs Reason = "missing_blobs" // upload them and ask again
	Stale        Reason = "stale"         // a dependency was invalidated after the compile began
	TooLarge     Reason = "too_large"
	NoSpace      Reason = "no_space"
	Unavailable  Reason = "unavailable" // try again or elsewhere; a write may have taken effect
	Internal     Reason = "internal"

	Unauthorized Reason = "unauthorized" // the token is missing, unknown, expired or revoked
	Forbidden    Reason = "forbidden"    // the token does not allow it
)

// The reasons for which a daemon refuses a [Call].
const (
	RemoteOff  Reason = "remote_off" // it was started without --allow-remote
	Overloaded Reason = "overloaded" // its queue is full
	Miss       Reason = "miss"       // the call is run-only, and no entry accepts its inputs
	RunFailed  Reason = "run_failed" // the inputs, the compile or a kernel; the message says which
)

// Two reasons under their usual names.
var (
	ErrNotFound    error = NotFound    // a store lacks the code, name, object or blob
	ErrUnavailable error = Unavailable // a cluster cannot be reached or has no quorum
)

// Refuse returns a [*Refusal] with a formatted message.
func Refuse(reason Reason, format string, args ...any) error {
	return &Refusal{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func (r *Refusal) Error() string { return r.Message }

// Is lets [errors.Is] match a refusal by its [Reason].
func (r *Refusal) Is(target error) bool { return target == r.Reason }

func (r Reason) Error() string { return strings.ReplaceAll(string(r), "_", " ") }
