package service

import (
	"cmp"
	"context"
	"fmt"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/signing"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Sign adds signatures to what is stored, all or none. It refuses one that is of other bytes.
func (c CodeWriter) Sign(ctx context.Context, set artifact.SignatureSet) (artifact.Revision, error) {
	count := len(set.OfCode)
	for name, signatures := range set.OfNames {
		if err := storeapi.CheckName(name); err != nil {
			return 0, err
		}
		count += max(len(signatures), 1)
	}
	for _, signatures := range set.OfEntries {
		count += max(len(signatures), 1)
	}
	if count > storeapi.MaxSigned {
		return 0, artifact.Refuse(artifact.TooLarge, "one request adds at most %d signatures, not %d", storeapi.MaxSigned, count)
	}
	return c.backend.write(ctx, &raftcmd.Sign{SignatureSet: set}, nil)
}

// checkSignatures refuses a publication with a signature that is not of what it comes with.
func checkSignatures(p *artifact.Publication) error {
	if p.Name == "" && len(p.NameSignatures) > 0 {
		return artifact.Refuse(artifact.Invalid, "the publication has signatures of a name, and no name")
	}
	for i := range p.Entries {
		if e := &p.Entries[i]; len(e.Signatures) > 0 {
			if err := signing.EntryMessage(e).Validate(fmt.Sprint("entry ", i), e.Signatures); err != nil {
				return err
			}
		}
	}
	return cmp.Or(
		signing.CodeMessage(&p.Code).Validate("the code", p.Code.Signatures),
		signing.NameMessage(p.Name, p.Code.Hash).Validate("the name", p.NameSignatures),
	)
}
