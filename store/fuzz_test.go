package store

import (
	"bufio"
	"bytes"
	"errors"
	"runtime"
	"slices"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/store/internal/kv"
)

func FuzzDump(f *testing.F) {
	start := dumpStart()
	f.Add(slices.Concat(appendRow(appendRow(start, blobsTable, make([]byte, 32), []byte{2, 4}), "", nil, nil), make([]byte, 16)))
	f.Add(append(slices.Clip(start), 0x80, 0x80, 0x80, 0x10)) // a field that claims 32 MiB
	f.Fuzz(func(t *testing.T, dump []byte) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _ = readDump(bufio.NewReader(bytes.NewReader(dump)), func(_ kv.Table, _, value []byte) error {
			parseBlobRecord(value)
			return nil
		})
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > 16<<20+8*uint64(len(dump)) {
			t.Fatalf("a dump of %d bytes took %d", len(dump), used)
		}
	})
}

// FuzzBackup changes the archive inside the outer compression, whose checksum would stop nearly every input.
func FuzzBackup(f *testing.F) {
	sound := backupOf(f, backupFormat, compressed(dumpStart(), dumpEnd()))
	f.Add(sound)
	f.Fuzz(func(t *testing.T, plain []byte) {
		_, err := CheckBackup(bytes.NewReader(compressed(plain)))
		if err != nil && (!errors.Is(err, artifact.Invalid) || bytes.Equal(plain, sound)) {
			t.Fatalf("CheckBackup: %v", err)
		}
	})
}
