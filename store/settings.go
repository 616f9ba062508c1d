package store

import (
	"bytes"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const settingsTable kv.Table = "settings" // code hash → settings

// settings are what all workers share about a code, besides its entries.
type settings struct {
	Strategy artifact.Strategy   `json:"strategy,omitzero"`
	Frame    artifact.FrameState `json:"frame,omitempty"`
	Depends  []artifact.Edge     `json:"depends,omitempty"`
}

func (v *view) settings(code artifact.Digest) settings {
	s, _ := lookup[settings](v, settingsTable, code[:])
	return s
}

// putSettings reports whether it changed anything.
func (tx *txn) putSettings(code artifact.Digest, s settings) bool {
	row := encode(s)
	if bytes.Equal(row, encode(tx.settings(code))) {
		return false
	}
	tx.kv.Put(settingsTable, code[:], row)
	return true
}

// mergedSettings returns a code's settings with a publication's shapes and edges added, and the edges of the shared scopes.
func (l *layers) mergedSettings(p *artifact.Publication) (settings, error) {
	s := l.settings(p.Code.Hash)
	if frame := s.Frame.Merge(p.Frame); len(frame) <= storeapi.MaxFrameInputs { // it is only a hint
		s.Frame = frame
	}
	s.Depends = artifact.JoinEdges(s.Depends, p.Depends)
	for _, scope := range l.scopes.Shared() {
		s.Depends = artifact.JoinEdges(s.Depends, l.in(scope).settings(p.Code.Hash).Depends)
	}
	if len(s.Depends) > storeapi.MaxEdges {
		return s, artifact.Refuse(artifact.Conflict, "the code would hand down more than %d edges", storeapi.MaxEdges)
	}
	return s, nil
}

func (tx *txn) SetStrategy(code artifact.Digest, strategy artifact.Strategy) error {
	if err := tx.checkNotRestoring(); err != nil {
		return err
	}
	if err := tx.adoptCode(code); err != nil {
		return err
	}
	s := tx.settings(code)
	s.Strategy = strategy
	if tx.putSettings(code, s) {
		tx.emitCode(artifact.EventStrategy, code)
	}
	return nil
}
