package signing

import (
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
)

// Keys are what one worker signs with, and whom it trusts. The zero value signs nothing and accepts everything.
type Keys struct {
	Private ed25519.PrivateKey
	Trusted []ed25519.PublicKey
	Passed  *Passed // if set, it spares a second check of the same bytes
}

// String keeps the private key out of anything that prints k.
func (k Keys) String() string {
	return fmt.Sprintf("signs as %q, trusts %d keys", k.Public(), len(k.Trusted))
}

// Signs reports whether there is a private key.
func (k Keys) Signs() bool { return len(k.Private) > 0 }

// Checks reports whether there are trusted keys.
func (k Keys) Checks() bool { return len(k.Trusted) > 0 }

// Public returns the text of the key that signs, or "".
func (k Keys) Public() string {
	if !k.Signs() {
		return ""
	}
	return FormatKey(k.Private.Public().(ed25519.PublicKey))
}

// Trusts reports whether the text of a key is that of a trusted one.
func (k Keys) Trusts(key string) bool {
	return slices.ContainsFunc(k.Trusted, func(trusted ed25519.PublicKey) bool { return FormatKey(trusted) == key })
}

// SharesCompiles reports whether what a miss compiles is worth a lease and a publication.
// It is not if the worker's peers, which check as it does, would find it unsigned.
func (k Keys) SharesCompiles() bool { return !k.Checks() || k.Signs() }

// Sign returns a message's signatures with this worker's added, if it signs.
func (k Keys) Sign(m Message, signatures []artifact.Signature) []artifact.Signature {
	if !k.Signs() {
		return signatures
	}
	return Merge(signatures, []artifact.Signature{{Key: k.Public(), Value: hex.EncodeToString(ed25519.Sign(k.Private, m))}})
}

// SignEntries returns copies of entries with this worker's signature added, if it signs.
func (k Keys) SignEntries(entries ...artifact.Entry) []artifact.Entry {
	entries = slices.Clone(entries)
	for i := range entries {
		entries[i].Signatures = k.Sign(EntryMessage(&entries[i]), entries[i].Signatures)
	}
	return entries
}

// SignPublication returns p with this worker's signature on its code, name and entries, if it signs.
func (k Keys) SignPublication(p artifact.Publication) artifact.Publication {
	p.Code.Signatures = k.Sign(CodeMessage(&p.Code), p.Code.Signatures)
	if p.Name != "" {
		p.NameSignatures = k.Sign(NameMessage(p.Name, p.Code.Hash), p.NameSignatures)
	}
	p.Entries = k.SignEntries(p.Entries...)
	return p
}

// MayAccept reports whether [Keys.Check] could accept these signatures. It verifies none, so it is quick.
func (k Keys) MayAccept(signatures []artifact.Signature) bool {
	return !k.Checks() || slices.ContainsFunc(bounded(signatures), func(s artifact.Signature) bool { return k.Trusts(s.Key) })
}

// Check returns nil if a trusted key has signed a message, or there are no trusted keys. Otherwise it says why not.
func (k Keys) Check(m Message, signatures []artifact.Signature) error {
	accepted := func(s artifact.Signature) bool { return k.Trusts(s.Key) && k.Passed.signedBy(m, s) }
	switch {
	case !k.Checks() || slices.ContainsFunc(bounded(signatures), accepted):
		return nil
	case len(signatures) == 0:
		return errors.New("it is not signed")
	case k.MayAccept(signatures):
		return errors.New("it does not match its signature, so it has been changed")
	}
	return fmt.Errorf("it is signed by %.80q, which is not a trusted key", signatures[len(signatures)-1].Key)
}

// CheckEntry is [Keys.Check] for an entry that a store has listed under a code.
func (k Keys) CheckEntry(e *artifact.Entry, code artifact.Digest) error {
	if !k.Checks() {
		return nil
	}
	if e.Code != code {
		return fmt.Errorf("it belongs to code %s", e.Code.Short())
	}
	return k.Check(EntryMessage(e), e.Signatures)
}

// TrustedEntries returns the records that pass [Keys.CheckEntry].
func (k Keys) TrustedEntries(records []artifact.Record, code artifact.Digest) []artifact.Record {
	return slices.DeleteFunc(slices.Clone(records), func(r artifact.Record) bool { return k.CheckEntry(&r.Entry, code) != nil })
}

// CheckCode is [Keys.Check] for a code's description.
func (k Keys) CheckCode(c *artifact.Code) error {
	if !k.Checks() {
		return nil
	}
	if err := k.Check(CodeMessage(c), c.Signatures); err != nil {
		return fmt.Errorf("code %s is not trusted: %w", c.Hash.Short(), err)
	}
	return nil
}

// CheckRef returns nil if a state is of the code that ref stands for. A whole hash needs no signature.
// A prefix needs that of the code, since a store could search for a model of its own with that prefix.
func (k Keys) CheckRef(ref string, state *artifact.State) error {
	if !k.Checks() {
		return nil
	}
	code := state.Code.Hash
	if asked, err := artifact.ParseDigest(ref); err == nil {
		if asked != code {
			return fmt.Errorf("the store gave code %s in the place of %s", code.Short(), asked.Short())
		}
		return nil
	}
	err := k.Check(NameMessage(ref, code), state.NameSignatures[ref])
	if err == nil {
		return nil
	}
	if Abbreviates(ref, code) {
		return k.CheckCode(&state.Code)
	}
	return fmt.Errorf("the name %.300q is not trusted for code %s: %w", ref, code.Short(), err)
}

// CheckState is [Keys.CheckRef] and [Keys.CheckCode].
func (k Keys) CheckState(ref string, state *artifact.State) error {
	if err := k.CheckRef(ref, state); err != nil {
		return err
	}
	return k.CheckCode(&state.Code)
}

// Abbreviates reports whether text is a code's hash, or enough of its start to stand for it.
func Abbreviates(text string, code artifact.Digest) bool {
	const minDigits = 4 // as the store requires
	return len(text) >= minDigits && strings.HasPrefix(code.String(), strings.ToLower(text))
}
