package raftlog

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
)

// FuzzSegment writes over a part of a segment, and may cut it short.
func FuzzSegment(f *testing.F) {
	entries := [][]byte{[]byte("first"), nil, bytes.Repeat([]byte("third"), 20)}
	sound := preamble(7)
	for i, data := range entries {
		sound = (&segment{salt: 7}).appendRecord(sound, &raft.Log{Index: uint64(i + 1), Term: 1, Data: data}, uint64(i))
	}
	f.Add(uint8(0), uint8(0), []byte{})
	f.Add(uint8(20), uint8(3), []byte{0xff})
	path := filepath.Join(f.TempDir(), "segment")
	f.Fuzz(func(t *testing.T, at, cut uint8, damage []byte) {
		raw := slices.Concat(sound, make([]byte, 64))
		copy(raw[at:], damage)
		raw = raw[:len(raw)-int(cut)]
		if err := os.WriteFile(path, raw, 0o600); err != nil {
			t.Fatal(err)
		}
		s, slots, err := openSegment(path, 1)
		if err != nil {
			return
		}
		defer s.file.Close()
		for i, slot := range slots {
			if data := raw[slot.offset+headerSize:][:slot.length]; i >= len(entries) || !bytes.Equal(data, entries[i]) {
				t.Fatalf("entry %d reads as %q", i+1, data)
			}
		}
	})
}
