package signing

import (
	"crypto/ed25519"
	"testing"

	"github.com/artifactd/artifactd/artifact"
)

func TestASignatureThatHasPassedVouchesForNothingElse(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(nil)
	stranger, _, _ := ed25519.GenerateKey(nil)
	keys := Keys{Private: private, Trusted: []ed25519.PublicKey{public}, Passed: new(Passed)}
	distrustful := Keys{Trusted: []ed25519.PublicKey{stranger}, Passed: keys.Passed}
	signed, other := NameMessage("a", artifact.Digest{}), NameMessage("b", artifact.Digest{})
	signatures := keys.Sign(signed, nil)
	relabelled := []artifact.Signature{{Key: FormatKey(stranger), Value: signatures[0].Value}}
	for range 2 {
		if err := keys.Check(signed, signatures); err != nil {
			t.Error(err)
		}
		if keys.Check(other, signatures) == nil || keys.Check(signed, keys.Sign(other, nil)) == nil {
			t.Error("it passes with another message or value")
		}
		if distrustful.Check(signed, signatures) == nil || distrustful.Check(signed, relabelled) == nil {
			t.Error("it passes with another key")
		}
	}
}
