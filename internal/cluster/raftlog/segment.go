package raftlog

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/system/disk"
)

// A segment file is a preamble (magic, format, salt, checksum), records, and zeros.
// A record is a header, the entry's data, and padding to eight bytes.
const (
	magic        = "ARTRLOG"
	format       = 1
	preambleSize = 16
	headerSize   = 40

	// Zeros are written ahead of small records: overwriting blocks that exist
	// is synced without a file system journal commit.
	zerosAhead = 256 << 10
)

// ErrDamaged is matched by errors about a log that has lost entries which were durable.
var ErrDamaged = errors.New("the Raft log is damaged")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type segment struct {
	file      *os.File
	first     uint64
	salt      uint32 // seeds the header checksums, so that user data cannot be mistaken for a record
	end       int64  // of the last record
	allocated int64
	torn      bool // when it was opened, more than zeros followed the last record
}

func preamble(salt uint32) []byte {
	data := binary.BigEndian.AppendUint32(append([]byte(magic), format), salt)
	return binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

func createSegment(dir string, first uint64) (*segment, error) {
	var salt [4]byte
	_, _ = rand.Read(salt[:]) // never fails
	s := &segment{first: first, salt: binary.BigEndian.Uint32(salt[:]), end: preambleSize, allocated: preambleSize}
	path := filepath.Join(dir, fmt.Sprintf("%020d.log", first))
	err := disk.MakeDir(dir) // it may have been deleted
	if err == nil {
		s.file, err = create("segment", path, preamble(s.salt))
	}
	return s, err
}

// A header describes a record.
type header struct {
	length  uint32
	dataSum uint32
	kind    raft.LogType
	index   uint64
	term    uint64
	durable uint64 // the last index that was on disk when the record was written
}

func recordSize(length int) int64 { return int64(headerSize+length+7) &^ 7 }

func (s *segment) appendRecord(buffer []byte, entry *raft.Log, durable uint64) []byte {
	start := len(buffer)
	buffer = binary.BigEndian.AppendUint32(buffer, 0)
	for _, n := range []uint32{uint32(len(entry.Data)), crc32.Checksum(entry.Data, castagnoli), uint32(entry.Type)} {
		buffer = binary.BigEndian.AppendUint32(buffer, n)
	}
	for _, n := range []uint64{entry.Index, entry.Term, durable} {
		buffer = binary.BigEndian.AppendUint64(buffer, n)
	}
	binary.BigEndian.PutUint32(buffer[start:], crc32.Update(s.salt, castagnoli, buffer[start+4:]))
	buffer = append(buffer, entry.Data...)
	return append(buffer, make([]byte, -len(entry.Data)&7)...)
}

// parseRecord reads the record at the start of raw, if a valid one is there.
func (s *segment) parseRecord(raw []byte) (h header, data []byte, ok bool) {
	if len(raw) < headerSize {
		return h, nil, false
	}
	be := binary.BigEndian
	h = header{
		be.Uint32(raw[4:]), be.Uint32(raw[8:]), raft.LogType(be.Uint32(raw[12:])),
		be.Uint64(raw[16:]), be.Uint64(raw[24:]), be.Uint64(raw[32:]),
	}
	if h.index == 0 || be.Uint32(raw) != crc32.Update(s.salt, castagnoli, raw[4:headerSize]) || int64(h.length) > int64(len(raw)-headerSize) {
		return h, nil, false
	}
	data = raw[headerSize:][:h.length]
	return h, data, crc32.Checksum(data, castagnoli) == h.dataSum
}

// openSegment reads a segment and returns a slot for each of its records. A
// write that a crash tore is left out; damage to a durable record is an error.
func openSegment(path string, first uint64) (*segment, []slot, error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	if len(raw) >= preambleSize && bytes.HasPrefix(raw, []byte(magic)) && raw[len(magic)] != format {
		return nil, nil, fmt.Errorf("%s: log format %d is unknown; this build reads format %d", path, raw[len(magic)], format)
	}
	if len(raw) < preambleSize || !bytes.HasPrefix(raw, preamble(binary.BigEndian.Uint32(raw[8:]))) {
		return nil, nil, fmt.Errorf("%w: %s has a bad preamble", ErrDamaged, path)
	}
	s := &segment{first: first, salt: binary.BigEndian.Uint32(raw[8:]), end: preambleSize, allocated: int64(len(raw))}
	var slots []slot
	next := first
	for ; s.end < s.allocated; next++ {
		h, _, ok := s.parseRecord(raw[s.end:])
		if !ok || h.index != next {
			break
		}
		slots = append(slots, slot{segment: s, offset: s.end, length: int(h.length), term: h.term})
		s.end += recordSize(int(h.length))
	}
	for offset := s.end; offset < s.allocated; offset += 8 {
		if h, _, ok := s.parseRecord(raw[offset:]); ok && h.durable >= next {
			return nil, nil, fmt.Errorf("%w: entry %d in %s fails its checksum", ErrDamaged, next, path)
		}
	}
	s.torn = s.end > s.allocated || len(bytes.TrimLeft(raw[s.end:], "\x00")) > 0
	s.file, err = os.OpenFile(path, os.O_RDWR, 0)
	return s, slots, err
}

// write appends records durably.
func (s *segment) write(records []byte, reserve *disk.Reserve) error {
	end := s.end + int64(len(records))
	allocated := max(s.allocated, end)
	err := disk.Step("log.sync", func() error {
		err := reserve.Retry(func() error {
			_, err := s.file.WriteAt(records, s.end)
			return err
		})
		if err != nil {
			return err
		}
		if end > s.allocated && len(records) < zerosAhead/4 {
			written, _ := s.file.WriteAt(make([]byte, zerosAhead), end) // as many as fit
			allocated += int64(written)
		}
		return disk.SyncData(s.file) // never repeated: a second sync may succeed although the first lost the data
	})
	if err == nil {
		s.end, s.allocated = end, allocated
	}
	return err
}

// dropTorn durably drops what follows the last record. If that is all zeros it stays, so that a node can start on a full disk.
func (s *segment) dropTorn() error {
	if s.torn {
		return s.truncate(s.end)
	}
	return disk.Step("log.truncate", s.file.Sync)
}

// truncate durably drops everything from offset on.
func (s *segment) truncate(offset int64) error {
	s.end, s.allocated = offset, offset
	if err := s.file.Truncate(offset); err != nil {
		return err
	}
	return disk.Step("log.truncate", s.file.Sync)
}

// remove is durable before it returns, so that a crash leaves no gap between segments.
func (s *segment) remove() error {
	if err := os.Remove(s.file.Name()); errors.Is(err, os.ErrNotExist) {
		return s.file.Close()
	} else if err != nil {
		return err
	}
	return errors.Join(disk.Sync("log.remove", filepath.Dir(s.file.Name())), s.file.Close())
}
