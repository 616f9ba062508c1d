package store_test

import (
	"crypto/ed25519"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/signing"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

func TestAnUnsignedCopyInAJobsScopeHidesNothingSigned(t *testing.T) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	keys := signing.Keys{Private: key, Trusted: []ed25519.PublicKey{key.Public().(ed25519.PublicKey)}}
	w := newWorld(t).upgrade()
	main, pr := w.in("main"), w.in("pr,main")
	trusted := func(reader *world, name string) []any {
		state, err := reader.timeline(name, 0)
		w.equal(err, nil)
		return []any{keys.CheckState(name, state) == nil, len(keys.TrustedEntries(state.Entries, state.Code.Hash))}
	}
	p := main.compile("a", "v")
	p.Name = "model"
	main.add("model", new(keys.SignPublication(*p)))
	pr.add("model", pr.compile("a", "v"))
	w.equal(trusted(w.in("pr"), "model"), []any{false, 0})
	w.equal(trusted(pr, "model"), []any{true, 1})

	// A team signs a name of its own for a code that is only in the shared scope.
	team := w.in("team,main")
	names := map[string][]artifact.Signature{"staged": keys.Sign(signing.NameMessage("staged", p.Code.Hash), nil)}
	succeed(team, func(tx storeapi.Tx) (*artifact.Move, error) {
		if err := tx.Sign(&artifact.SignatureSet{Code: p.Code.Hash, OfNames: names}); err != nil {
			return nil, err
		}
		return tx.Tag("staged", p.Code.Hash)
	})
	w.equal(trusted(team, "staged"), []any{true, 1})
	shared, err := main.timeline("model", 0)
	w.equal([]any{err, len(shared.NameSignatures)}, []any{nil, 1})
}
