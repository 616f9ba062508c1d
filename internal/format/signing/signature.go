package signing

import (
	"crypto/ed25519"
	"encoding/hex"
	"slices"
	"sync"

	"github.com/artifactd/artifactd/artifact"
)

// MaxSignatures bounds the signatures of one message.
const MaxSignatures = 8

var prepared sync.Once

// PrepareToVerify has crypto/ed25519 build its table in the background, which takes as long as
// five checks. Call it as soon as a process knows that it will check. It ends by itself.
func PrepareToVerify() {
	prepared.Do(func() {
		go ed25519.Verify(make([]byte, ed25519.PublicKeySize), nil, make([]byte, ed25519.SignatureSize)) // zeros are a point of the curve
	})
}

// SignedBy reports whether a signature is of this message, whoever made it.
func (m Message) SignedBy(s artifact.Signature) bool {
	key, errKey := parsePublicKey(s.Key)
	value, errValue := hex.DecodeString(s.Value)
	return errKey == nil && errValue == nil && ed25519.Verify(key, m, value)
}

// Signers returns the keys whose signatures are of this message.
func (m Message) Signers(signatures []artifact.Signature) (keys []string) {
	for _, s := range bounded(signatures) {
		if m.SignedBy(s) {
			keys = append(keys, s.Key)
		}
	}
	return keys
}

// Validate refuses a list that a store must not keep for this message, which is that of what.
func (m Message) Validate(what string, signatures []artifact.Signature) error {
	if len(signatures) > MaxSignatures {
		return artifact.Refuse(artifact.Invalid, "%s has %d signatures; the limit is %d", what, len(signatures), MaxSignatures)
	}
	for _, s := range signatures {
		if !m.SignedBy(s) {
			return artifact.Refuse(artifact.Invalid, "the signature by %+.80q does not match %s", s.Key, what)
		}
	}
	return nil
}

// Merge adds signatures to a list, which holds the oldest first and one for each key. Past the limit the oldest go.
func Merge(list, added []artifact.Signature) []artifact.Signature {
	for _, s := range added {
		if !slices.Contains(list, s) {
			list = append(slices.DeleteFunc(slices.Clone(list), func(old artifact.Signature) bool { return old.Key == s.Key }), s)
		}
	}
	return bounded(list)
}

// bounded also keeps a store from giving a worker unlimited work.
func bounded(signatures []artifact.Signature) []artifact.Signature {
	return signatures[max(len(signatures)-MaxSignatures, 0):]
}
