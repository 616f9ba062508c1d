package store

import (
	"bytes"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const settingsTable kv.Table = "settings" // code hash → settings

// Limits on a frame state.
const (
	maxFrameInputs = 1 << 14
	maxFrameRank   = 64
)

// settings are what the fleet shares about a code besides its entries.
type settings struct {
	Strategy artifact.Strategy   `json:"strategy,omitzero"`
	Frame    artifact.FrameState `json:"frame,omitempty"`
	Depends  []artifact.Edge     `json:"depends,omitempty"`
}

func (v *View) settings(code artifact.Digest) (s settings) {
	if row := v.kv.Get(settingsTable, code[:]); row != nil {
		return decode[settings](row)
	}
	return s
}

// putSettings reports whether it changed anything.
func (tx *Tx) putSettings(code artifact.Digest, s settings) bool {
	row := encode(s)
	if bytes.Equal(row, encode(tx.settings(code))) {
		return false
	}
	tx.kv.Put(settingsTable, code[:], row)
	return true
}

func checkDispatch(p *artifact.Publication) error {
	for i := range p.Entries {
		if err := CheckEdges(p.Entries[i].Edges); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(p.Depends, func(e artifact.Edge) bool { return e.Kind == artifact.OnEntry }) {
		return artifact.Refuse(artifact.Invalid, "a code cannot hand down an edge on an entry, which would outlive that entry")
	}
	if len(p.Frame) > maxFrameInputs {
		return artifact.Refuse(artifact.Invalid, "a frame state has at most %d inputs, not %d", maxFrameInputs, len(p.Frame))
	}
	for _, seen := range p.Frame {
		if len(seen.Sizes) > maxFrameRank {
			return artifact.Refuse(artifact.Invalid, "an input in a frame state has at most %d axes, not %d", maxFrameRank, len(seen.Sizes))
		}
		if seen.Input < 0 || seen.Input >= maxFrameInputs || slices.ContainsFunc(seen.Sizes, func(size int64) bool { return size < artifact.Varies }) {
			return artifact.Refuse(artifact.Invalid, "the frame state of input %d is malformed", seen.Input)
		}
	}
	return CheckEdges(p.Depends)
}

// merged returns a code's settings with a publication's shapes and edges added.
func (v *View) merged(p *artifact.Publication) (settings, error) {
	s := v.settings(p.Code.Hash)
	if frame := s.Frame.Merge(p.Frame); len(frame) <= maxFrameInputs { // it is only a hint
		s.Frame = frame
	}
	if s.Depends = artifact.JoinEdges(s.Depends, p.Depends); len(s.Depends) > maxEdges {
		return s, artifact.Refuse(artifact.Conflict, "the code would hand down more than %d edges", maxEdges)
	}
	return s, nil
}

// CheckStrategy refuses a strategy that is malformed.
func CheckStrategy(s artifact.Strategy) error {
	for _, action := range []artifact.Action{s.Own, s.Calls} {
		if parsed, _ := artifact.ParseAction(action.String()); parsed != action {
			return artifact.Refuse(artifact.Invalid, `an action is "", "skip" or "run-only", not %.40q`, string(action))
		}
	}
	return nil
}

// SetStrategy sets how workers serve a code. It must have passed [CheckStrategy].
func (tx *Tx) SetStrategy(code artifact.Digest, strategy artifact.Strategy) error {
	if err := tx.usable(); err != nil {
		return err
	}
	if !tx.hasCode(code) {
		return noSuchCode(code)
	}
	s := tx.settings(code)
	if s.Strategy = strategy; tx.putSettings(code, s) {
		tx.emit(CodeFeed, artifact.Event{Kind: artifact.EventStrategy, Code: code})
	}
	return nil
}
