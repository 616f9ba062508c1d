package store

import (
	"encoding/binary"
	"encoding/json"
	"fmt"

	"github.com/artifactd/artifactd/artifact"
)

// Rows that every write touches are lists of varints. Fields missing at the end
// read as zero, so a later release can append one. Other rows are JSON.

func appendFields(row []byte, fields ...*int64) []byte {
	for _, field := range fields {
		row = binary.AppendVarint(row, *field)
	}
	return row
}

func readFields(row []byte, fields ...*int64) {
	for _, field := range fields {
		value, n := binary.Varint(row)
		*field, row = value, row[max(n, 0):]
	}
}

// ordered gives a number as a key that sorts as the number does.
func ordered[N ~int64 | ~uint64](n N) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

// numberAt reads what ordered wrote at the start of a key.
func numberAt(key []byte) int64 { return int64(binary.BigEndian.Uint64(key)) }

func digestAt(key []byte) artifact.Digest { return artifact.Digest(key[:len(artifact.Digest{})]) }

// encode is for values that were decoded from JSON or validated, and so cannot fail.
func encode(value any) []byte {
	row, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("encoding a %T: %v", value, err))
	}
	return row
}

// decode is for rows that have passed their checksum. A panic is reported as damage.
func decode[T any](row []byte) (value T) {
	if err := json.Unmarshal(row, &value); err != nil {
		panic(fmt.Sprintf("decoding a %T: %v", value, err))
	}
	return value
}
