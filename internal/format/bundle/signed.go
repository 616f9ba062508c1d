package bundle

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/artifactd/artifactd/artifact"
)

// signaturesName is the file of an export that holds an [artifact.SignatureSet]. Like origin.json
// it is no part of the manifest, so that an earlier release can still load the bundle.
const signaturesName = "signatures.json"

// IsExport reports whether the bundle came from a store, and may so have signatures.
func (b *Bundle) IsExport() bool { return b.manifest.Exported != nil }

// takeSignatures moves the signatures out of e, and returns the file for them and those of its name, or nil.
func (e *exported) takeSignatures(name string, ofName []artifact.Signature) ([]byte, error) {
	set := artifact.SignatureSet{Code: e.Code.Hash, OfCode: e.Code.Signatures, OfEntries: map[artifact.Digest][]artifact.Signature{}}
	e.Code.Signatures = nil
	if len(ofName) > 0 {
		set.OfNames = map[string][]artifact.Signature{name: ofName}
	}
	for i := range e.Entries {
		entry := &e.Entries[i]
		if len(entry.Signatures) > 0 {
			set.OfEntries[entry.ID()] = entry.Signatures
		}
		entry.Signatures = nil
	}
	if len(set.OfCode)+len(set.OfNames)+len(set.OfEntries) == 0 {
		return nil, nil
	}
	text, err := json.Marshal(set)
	if err == nil {
		err = checkManifestSize(text)
	}
	if err != nil {
		return nil, fmt.Errorf("%s could not be loaded: %w", signaturesName, err)
	}
	return text, nil
}

// addSignatures gives a publication the bundle's signatures, unchecked.
func (b *Bundle) addSignatures(p *artifact.Publication) error {
	if _, err := fs.Stat(b.files, signaturesName); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	text, err := b.read(signaturesName, maxManifestBytes)
	if err != nil {
		return err
	}
	var set artifact.SignatureSet
	if err = checkManifestSize(text); err == nil {
		err = json.Unmarshal(text, &set)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", signaturesName, err)
	}
	p.Code.Signatures = set.OfCode
	if p.Name != "" {
		p.NameSignatures = set.OfNames[p.Name]
	}
	for i := range p.Entries {
		p.Entries[i].Signatures = set.OfEntries[p.Entries[i].ID()]
	}
	return nil
}
