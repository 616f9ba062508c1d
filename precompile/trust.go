package precompile

import (
	"crypto/ed25519"
	"errors"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/signing"
)

// This file decides what a dispatcher with trusted keys believes of a store. The invariant is:
//
//	A function is opened only for the code that its ref stands for. Its description is signed, or read
//	from this machine's own source. A stored entry is loaded only once its signature has passed.
//
// A stored source is read only by such a description. Having the code's hash would not be enough, since
// that leaves out which inputs have defaults, and since the hash may be a remote caller's choice.
//
// An entry is verified when a look-up first finds it, so the cost does not grow with a code's entries.
// The notes in the local cache hold what the store said, and pass the same checks.

// ReadSignKey reads a file that artifactctl key create has written, for [Config.SignKey].
func ReadSignKey(path string) (ed25519.PrivateKey, error) { return signing.ReadKeyFile(path) }

// ParseTrustedKeys reads a list as --trusted-keys takes it, for [Config.TrustedKeys]. An empty one is an error.
func ParseTrustedKeys(list string) ([]ed25519.PublicKey, error) {
	return signing.ParseTrustedKeys(list)
}

// maxCheckedAhead bounds the entries that are checked before a call has said which it needs.
const maxCheckedAhead = 4

// checkAhead verifies what this machine last read for ref, while the store is being asked. The
// answer usually has the same bytes, which then need no second check. It ends by itself.
func (d *Dispatcher) checkAhead(ref string) {
	if state := d.lastSeen(ref); state != nil && d.keys.CheckCode(&state.Code) == nil {
		d.keys.TrustedEntries(state.Entries[:min(len(state.Entries), maxCheckedAhead)], state.Code.Hash)
	}
}

// An untrustedError is a name or code that the worker treats as absent.
type untrustedError struct{ error }

func (untrustedError) Unwrap() []error { return []error{ErrMiss, artifact.ErrNotFound} }

func untrusted(cause error) error {
	if cause == nil {
		return nil
	}
	return untrustedError{cause}
}

// acceptCode takes the function's description from the store, if it is signed.
func (f *Function) acceptCode(code *artifact.Code) {
	if f.code.Load() == nil && f.d.keys.CheckCode(code) == nil {
		f.code.CompareAndSwap(nil, code)
	}
}

// candidates returns the stored entries that may yet pass their check. The caller holds f.mu.
func (f *Function) candidates() []artifact.Record {
	if !f.d.keys.Checks() {
		return f.stored.Entries
	}
	return slices.DeleteFunc(slices.Clone(f.stored.Entries), func(r artifact.Record) bool {
		return !f.d.keys.MayAccept(r.Signatures) || len(f.rejected) > 0 && f.rejected[r.ID()]
	})
}

// rejects checks the entry at which a look-up has ended, with a hit or with its guards' error.
// If it fails, it is left out until the next read of the store.
func (f *Function) rejects(hit *Entry[*program], err error) bool {
	if !f.d.keys.Checks() {
		return false
	}
	if failed, ok := errors.AsType[*GuardError[*program]](err); ok {
		hit = failed.Entry
	}
	if hit == nil || hit.Program.trusted.Load() {
		return false
	}
	p := hit.Program
	cause := f.d.keys.CheckEntry(&p.entry, f.hash)
	if cause == nil {
		p.trusted.Store(true)
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, warned := f.rejected[p.id]; !warned {
		f.d.config.Log.Warn("refused a stored entry", "entry", p.id.Short(), "cause", cause)
	}
	if f.programs[p.id] == p {
		f.rejected[p.id] = true
		f.drop(p)
		f.reconcile() // it may have hidden an entry for a lesser target
	}
	return true
}

// reconsider gives the rejected entries that a new state still lists another check, with no
// second warning, since they may have been signed again. The caller holds f.mu.
func (f *Function) reconsider() {
	if len(f.rejected) == 0 {
		return
	}
	before := f.rejected
	f.rejected = map[artifact.Digest]bool{}
	for i := range f.stored.Entries {
		id := f.stored.Entries[i].ID()
		if _, wasRejected := before[id]; wasRejected {
			f.rejected[id] = false
		}
	}
}

// signCompile signs what a miss has compiled. It signs the code only if the source is this
// machine's: a stored one is signed already, or has not been checked.
func (d *Dispatcher) signCompile(p artifact.Publication, localSource bool) artifact.Publication {
	if localSource {
		return d.keys.SignPublication(p)
	}
	p.Entries = d.keys.SignEntries(p.Entries...)
	return p
}
