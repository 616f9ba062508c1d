package artifact

import "time"

// A Role is something that a token allows.
type Role string

// The roles. Each of them includes RoleRead, and RoleAdmin includes all.
const (
	RoleRead    Role = "read"
	RoleWrite   Role = "write"   // publish, invalidate, and store or delete objects
	RoleExecute Role = "execute" // run codes on a daemon
	RoleAdmin   Role = "admin"   // manage tokens and members, back up and restore
)

// CodesNamespace is the namespace by which a grant covers all codes, with their entries and blobs.
const CodesNamespace = "codes"

// SecretPrefix starts the secrets that clients make, so that a leaked one can be recognised.
const SecretPrefix = "artifactd_"

// A Grant is what a token is called and what it may do.
type Grant struct {
	Name  string `json:"name"`
	Roles []Role `json:"roles"`
	// Namespaces, if there are any, are the only ones that the token reaches.
	// One that ends in * stands for all that start with the rest of it,
	// but only * alone stands for [CodesNamespace] too.
	Namespaces []string `json:"namespaces,omitempty"`
	// Scopes are those in which the roles hold, and ReadScopes those that the token may only read. One that
	// ends in * stands for all that start with the rest of it. With neither, the token has the scope "default".
	Scopes     []string `json:"scopes,omitzero" since:"2"`
	ReadScopes []string `json:"read_scopes,omitzero" since:"2"`
}

// A TokenRequest asks for a new token. The secret is the caller's choice, and is not sent.
type TokenRequest struct {
	Grant
	SHA256   Digest `json:"sha256"`             // of the secret
	Lifetime int64  `json:"lifetime,omitempty"` // in seconds; 0 is for ever
}

// A Token is a grant as a cluster holds it.
type Token struct {
	Grant
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
}

// Expired reports whether the token's time is up.
func (t *Token) Expired(now time.Time) bool { return !t.Expires.IsZero() && !now.Before(t.Expires) }

// An Actor is who asked for a change. It is zero for a node's own changes.
type Actor struct {
	Token   string `json:"token,omitempty"` // its name; empty where authentication is off
	Address string `json:"address,omitempty"`
}

// An AuditRecord is one change to tokens, members or entries.
type AuditRecord struct {
	Serial   uint64    `json:"serial"`
	Time     time.Time `json:"time"`
	Revision Revision  `json:"revision"`
	Actor
	Action  string `json:"action"`
	Subject string `json:"subject"`
}
