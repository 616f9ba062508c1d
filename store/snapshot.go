package store

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// A dump is the whole database: magic and format, the rows in order, an empty
// row, and the position. A row is its table, key and value, each after its length.
const (
	dumpMagic  = "ARTDUMP"
	dumpFormat = 1
	// maxField is above any row that a change can make, and lets one travel in a step of a restore.
	maxField = 32 << 20
)

func writeDump(w io.Writer, rows *kv.Tx) error {
	buffer := append([]byte(dumpMagic), dumpFormat)
	sum := rows.Head().Sum
	if version := rows.Head().Version(); version > storeapi.Version1 {
		buffer = appendRow(buffer, versionMarker, nil, []byte{byte(version)})
		sum += kv.Checksum(versionMarker, nil, []byte{byte(version)})
	}
	err := rows.Each(func(table kv.Table, key, value []byte) (err error) {
		buffer = appendRow(buffer, table, key, value)
		if len(buffer) > 64<<10 {
			_, err = w.Write(buffer)
			buffer = buffer[:0]
		}
		return err
	})
	if err == nil {
		_, err = w.Write(slices.Concat(appendRow(buffer, "", nil, nil), ordered(rows.Head().Index), ordered(sum)))
	}
	return err
}

func appendRow(buffer []byte, table kv.Table, key, value []byte) []byte {
	for _, field := range [][]byte{[]byte(table), key, value} {
		buffer = append(binary.AppendUvarint(buffer, uint64(len(field))), field...)
	}
	return buffer
}

// readRows reads up to and including the empty row.
func readRows(r *bufio.Reader, visit kv.Inserter) error {
	var fields [3][]byte
	for {
		for i := range fields {
			length, err := binary.ReadUvarint(r)
			if err == nil && length > maxField {
				err = fmt.Errorf("a row claims %d bytes; the limit is %d", length, maxField)
			}
			// Read in steps, so that a false length cannot make this allocate much more than has arrived.
			for fields[i] = fields[i][:0]; err == nil && len(fields[i]) < int(length); {
				have := len(fields[i])
				step := min(int(length)-have, max(have, 1<<20))
				fields[i] = slices.Grow(fields[i], step)[:have+step]
				_, err = io.ReadFull(r, fields[i][have:])
			}
			if err != nil {
				return cutShort(err)
			}
		}
		if len(fields[0]) == 0 {
			return nil
		}
		if err := visit(kv.Table(fields[0]), fields[1], fields[2]); err != nil {
			return err
		}
	}
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func readDump(r *bufio.Reader, visit kv.Inserter) (position kv.Position, err error) {
	start := make([]byte, len(dumpMagic)+1)
	if _, err := io.ReadFull(r, start); err != nil {
		return position, cutShort(err)
	}
	if string(start[:len(dumpMagic)]) != dumpMagic {
		return position, errors.New("it is not a dump of an artifactd database")
	}
	if version := start[len(dumpMagic)]; version != dumpFormat {
		return position, fmt.Errorf("database format %d is %w; this build reads format %d", version, kv.ErrUnknownFormat, dumpFormat)
	}
	if err := readRows(r, visit); err != nil {
		return position, err
	}
	var end [2]uint64
	err = binary.Read(r, binary.BigEndian, &end)
	return kv.Position{Index: end[0], Sum: end[1]}, cutShort(err)
}

// readCheckedDump reads a dump, and then fails unless its rows add up to its checksum.
func readCheckedDump(r *bufio.Reader, visit kv.Inserter) error {
	var sum uint64
	position, err := readDump(r, func(table kv.Table, key, value []byte) error {
		sum += kv.Checksum(table, key, value)
		return visit(table, key, value)
	})
	if err == nil && sum != position.Sum {
		err = errors.New("its rows do not add up to their checksum")
	}
	return err
}

// compress gives write a stream that reaches w compressed and checksummed.
func compress(w io.Writer, write func(io.Writer) error) error {
	encoder, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	if err := write(encoder); err != nil {
		return err
	}
	return encoder.Close()
}

// decompress gives read what compress was given, and fails unless it reads it all and the checksum holds.
func decompress(r io.Reader, read func(*bufio.Reader) error) error {
	decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(64<<20))
	if err != nil {
		return err
	}
	defer decoder.Close()
	plain := bufio.NewReaderSize(decoder, 64<<10)
	if err := read(plain); err != nil {
		return err
	}
	if _, err := plain.ReadByte(); !errors.Is(err, io.EOF) {
		return cmp.Or(err, errors.New("bytes follow its end"))
	}
	return nil
}

func (s *replica) WriteSnapshot(w io.Writer) error {
	return compress(w, func(w io.Writer) error {
		return s.view(func(v *view) error { return writeDump(w, v.kv.Tx) })
	})
}

func (s *replica) LoadSnapshot(r io.Reader) error {
	err := s.failIfDamaged(s.db.Replace(func(insert kv.Inserter) (position kv.Position, err error) {
		err = decompress(r, func(r *bufio.Reader) error {
			end, err := readDump(r, func(table kv.Table, key, value []byte) (err error) {
				if version, isMarker := markedVersion(table, value); isMarker {
					position, err = kv.PositionOf(byte(version))
					position.Sum -= kv.Checksum(table, key, value)
					return err
				}
				return insert(table, key, value)
			})
			position.Index, position.Sum = end.Index, position.Sum+end.Sum
			return err
		})
		return position, err
	}))
	if err != nil {
		err = fmt.Errorf("loading a snapshot: %w", err)
		if errors.Is(err, kv.ErrUnknownFormat) {
			s.fail(err)
		}
		return err
	}
	// Wake everyone who waits on the state that has been replaced.
	s.files.moreMissing.wake()
	s.advanced.wake()
	for feed := range s.feeds {
		s.feeds[feed].wake()
	}
	return s.Flush()
}
