package storeapi

import (
	"strings"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

const maxNamespace = 128

// MaxKey is the longest key of an object, in bytes. A node's --max-key may be lower.
const MaxKey = 8 << 10

// An ObjectKey names an object.
type ObjectKey struct {
	Namespace string `json:"namespace"`
	Key       string `json:"key"`
	Scope     Scope  `json:"scope,omitzero" since:"2"`
}

// In returns the same key in a scope.
func (k ObjectKey) In(scope Scope) ObjectKey {
	k.Scope = scope
	return k
}

// Check refuses a key that cannot be stored.
func (k ObjectKey) Check() error {
	if strings.Contains(k.Namespace, "/") {
		return artifact.Refuse(artifact.Invalid, "a namespace cannot contain a slash")
	}
	if err := checkText("namespace", k.Namespace, maxNamespace); err != nil {
		return err
	}
	return checkText("key", k.Key, MaxKey)
}

func (k ObjectKey) String() string { return k.Namespace + "/" + k.Key }

// An Object is a value in another compiler's cache.
type Object struct {
	Blob      artifact.Blob
	Expires   int64 // in Unix milliseconds, or 0
	HeldUntil int64 // in Unix milliseconds, or 0; it is not evicted before then
	Scope     Scope // where it was found
}

// Expired reports whether the object's time to live has run out.
func (o Object) Expired(now time.Time) bool { return o.Expires != 0 && o.Expires <= now.UnixMilli() }

// SetOptions are the conditions and the expiry of a write to an object.
type SetOptions struct {
	IfAbsent  bool `json:"if_absent,omitempty"`
	IfPresent bool `json:"if_present,omitempty"`
	TTL       TTL  `json:"life,omitzero"`
}

// A TTL says when an object expires. The zero value means never.
type TTL struct {
	For   int64 `json:"for,omitempty"`   // milliseconds from the time of the change
	Until int64 `json:"until,omitempty"` // Unix milliseconds
	Keep  bool  `json:"keep,omitempty"`  // keep the existing object's expiry
}

// An Item names something that can be evicted: a letter for its kind, then its key.
type Item string

// The kinds of items.
const (
	EntryKind  = "e"
	ObjectKind = "o"
	CodeKind   = "c"

	scopedKind = "s" // then the scope, a slash, and an item of another kind
)

// In returns the same item in a scope. i must be of the default one.
func (i Item) In(scope Scope) Item {
	if scope == DefaultScope {
		return i
	}
	return scopedKind + Item(scope) + "/" + i
}

// Split undoes [Item.In].
func (i Item) Split() (Scope, Item) {
	rest, isScoped := strings.CutPrefix(string(i), scopedKind)
	if !isScoped {
		return DefaultScope, i
	}
	scope, item, _ := strings.Cut(rest, "/")
	return Scope(scope), Item(item)
}

// ObjectItem names an object.
func ObjectItem(key ObjectKey) Item { return Item(ObjectKind + key.String()).In(key.Scope) }

// CodeItem names all the evictable entries of a code.
func CodeItem(code artifact.Digest) Item { return Item(CodeKind + code.String()) }
