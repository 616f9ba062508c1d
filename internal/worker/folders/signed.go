package folders

import (
	"context"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/signing"
)

// A signedStore is a store as a worker with keys sees it: it lists only trusted snapshots, and signs new ones.
type signedStore struct {
	Store
	keys signing.Keys
}

// errUnsigned makes a worker that checks, and cannot sign, act as one whose token may only read.
var errUnsigned = artifact.Refuse(artifact.Forbidden, "there are trusted keys and no sign key, so no worker like this one would use it")

// Timeline takes a whole hash.
func (s signedStore) Timeline(ctx context.Context, ref string, at artifact.Revision) (*artifact.State, error) {
	code, err := artifact.ParseDigest(ref)
	if err != nil {
		return nil, err
	}
	state, err := s.Store.Timeline(ctx, ref, at)
	if err == nil {
		state.Entries = s.keys.TrustedEntries(state.Entries, code)
	}
	return state, err
}

func (s signedStore) Publish(ctx context.Context, p artifact.Publication, open artifact.BlobOpener) (artifact.Revision, error) {
	if !s.keys.SharesCompiles() {
		return 0, errUnsigned
	}
	p.Entries = s.keys.SignEntries(p.Entries...)
	return s.Store.Publish(ctx, p, open)
}

func (s signedStore) Claim(ctx context.Context, claim artifact.Claim) (artifact.Lease, error) {
	if !s.keys.SharesCompiles() {
		return artifact.Lease{}, errUnsigned
	}
	return s.Store.Claim(ctx, claim)
}

// ledgerCode is the key under which a ledger holds files. It covers the scopes and the trusted keys, or
// files that were restored or built under others would be used, and then signed and published.
func (f *share) ledgerCode() artifact.Digest {
	if !f.config.Keys.Checks() && f.config.ScopeKey == "" {
		return f.key.code
	}
	var keys []string
	for _, key := range f.config.Keys.Trusted {
		keys = append(keys, signing.FormatKey(key))
	}
	slices.Sort(keys)
	return artifact.Sum([]byte(f.key.code.String() + strings.Join(slices.Compact(keys), ",") + " " + f.config.ScopeKey))
}
