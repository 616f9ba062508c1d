package store

import (
	"bufio"
	"io"
	"math"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A saved index is a snapshot that a cluster keeps in its bucket. Unlike a backup it has no
// files, and restoring it brings back the placements, the tokens and the audit log.

func (s *replica) SaveIndex(w io.Writer) (index uint64, err error) {
	err = compress(w, func(w io.Writer) error {
		return s.view(func(v *view) error {
			if err := v.checkNotRestoring(); err != nil {
				return err
			}
			index = v.kv.Head().Index
			return writeDump(w, v.kv.Tx)
		})
	})
	return index, noSpace(err)
}

func (s *replica) RestoreIndex(saved io.Reader, commit func(storeapi.RestoreStep, storeapi.Payload) (bool, error)) error {
	r := s.newRestorer(commit, math.MaxInt64, true)
	err := decompress(saved, func(dump *bufio.Reader) error { return readCheckedDump(dump, s.checkingVersion(r.addRow)) })
	if err != nil {
		return err
	}
	return r.finish()
}
