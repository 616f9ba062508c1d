package bundle

import (
	"archive/zip"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/guard"
)

// exported is the manifest's part for a code that comes from a store.
type exported struct {
	Code    artifact.Code    `json:"code"`
	Entries []artifact.Entry `json:"entries"`
	Depends []artifact.Edge  `json:"depends,omitempty"`
}

func blobPath(blob artifact.Blob) string { return "blobs/" + blob.Digest.String() }

func (e *exported) blobs() []artifact.Blob {
	var all []artifact.Blob
	for _, source := range e.Code.Source {
		all = append(all, source.Blob)
	}
	for i := range e.Entries {
		all = append(all, e.Entries[i].Blobs()...)
	}
	seen := map[artifact.Blob]bool{}
	return slices.DeleteFunc(all, func(blob artifact.Blob) bool {
		repeat := seen[blob]
		seen[blob] = true
		return repeat
	})
}

// Export writes a code, its source and its entries as a zip file, and returns the
// number of entries. They all become precompile entries, in look-up order. The
// same state gives the same bytes.
func Export(w io.Writer, name string, state *artifact.State, open artifact.BlobOpener) (int, error) {
	e := &exported{Code: state.Code, Depends: state.Depends, Entries: []artifact.Entry{}}
	seen := map[artifact.Digest]bool{}
	for _, kind := range []artifact.Kind{artifact.Precompiled, artifact.JIT} {
		for _, record := range state.Entries {
			entry := record.Entry
			if entry.Kind != artifact.Precompiled { // its signatures are of the other kind
				entry.Kind, entry.Signatures = artifact.Precompiled, nil
			}
			if record.Kind == kind && !seen[entry.ID()] {
				e.Entries, seen[entry.ID()] = append(e.Entries, entry), true
			}
		}
	}
	signatures, err := e.takeSignatures(name, state.NameSignatures[name])
	if err != nil {
		return 0, err
	}
	text, err := json.Marshal(manifest{Format: manifestFormat, Name: name, Exported: e})
	if err == nil {
		err = checkManifestSize(text)
	}
	if err != nil {
		return 0, fmt.Errorf("the manifest of %d entries could not be loaded: %w", len(e.Entries), err)
	}
	archive := zip.NewWriter(w)
	add := func(name string, write func(io.Writer) error) error {
		// Stored, not deflated: weights hardly shrink.
		f, err := archive.CreateHeader(&zip.FileHeader{Name: name, Modified: time.Date(1980, 1, 1, 0, 0, 0, 0, time.UTC)})
		if err != nil {
			return err
		}
		return write(f)
	}
	err = add(manifestName, func(f io.Writer) error { _, err := f.Write(text); return err })
	if err == nil && state.History != "" {
		err = add(originName, func(f io.Writer) error { return json.NewEncoder(f).Encode(originOf(state)) })
	}
	if err == nil && signatures != nil {
		err = add(signaturesName, func(f io.Writer) error { _, err := f.Write(signatures); return err })
	}
	if err != nil {
		return 0, err
	}
	for _, blob := range e.blobs() {
		if err := add(blobPath(blob), func(f io.Writer) error { return copyBlob(f, blob, open) }); err != nil {
			return 0, fmt.Errorf("blob %s: %w", blob.Digest.Short(), err)
		}
	}
	return len(e.Entries), archive.Close()
}

func copyBlob(w io.Writer, blob artifact.Blob, open artifact.BlobOpener) error {
	r, err := open(blob)
	if err != nil {
		return err
	}
	defer r.Close()
	sum := sha256.New()
	size, err := io.Copy(io.MultiWriter(w, sum), io.LimitReader(r, blob.Size+1))
	if err == nil && blob != (artifact.Blob{Digest: artifact.Digest(sum.Sum(nil)), Size: size}) {
		return &exec.DamagedError{Blob: blob}
	}
	return err
}

// checkExported applies to exported entries the checks that those of a written manifest pass.
func (b *Bundle) checkExported(ctx context.Context) error {
	e := b.manifest.Exported
	for i := range e.Entries {
		e.Entries[i].Kind = artifact.Precompiled
		if err := cmp.Or(context.Cause(ctx), b.checkEntry(&e.Entries[i])); err != nil {
			return fmt.Errorf("entry %d: %w", i, err)
		}
	}
	for _, blob := range e.blobs() {
		if err := cmp.Or(context.Cause(ctx), copyBlob(io.Discard, blob, b.OpenBlob)); err != nil {
			return fmt.Errorf("%s: %w", blobPath(blob), err)
		}
	}
	return nil
}

func (b *Bundle) checkEntry(entry *artifact.Entry) error {
	program, err := exec.ReadProgram(entry, b.OpenBlob)
	if err == nil {
		_, err = guard.Parse(entry.Guards)
	}
	if err != nil || entry.Target.OS != "linux" {
		return err
	}
	defined := map[artifact.Kernel]bool{}
	for i, blob := range entry.Libraries {
		data, err := b.read(blobPath(blob), exec.MaxLibraryBytes)
		if err != nil {
			return err
		}
		functions, err := exec.Functions(data, entry.Target)
		if err != nil {
			return fmt.Errorf("library %s: %w", blobPath(blob), err)
		}
		for _, name := range functions {
			defined[artifact.Kernel{Library: i, Symbol: name}] = true
		}
	}
	for _, k := range program.Kernels {
		if !defined[artifact.Kernel{Library: k.Library, Symbol: k.Symbol}] {
			return fmt.Errorf("the symbol %q is missing from %s", k.Symbol, blobPath(entry.Libraries[k.Library]))
		}
	}
	return nil
}
