package disk

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
)

// ErrDamaged is matched by errors about a record that fails its checksum.
var ErrDamaged = errors.New("the file is damaged")

// A record is a small JSON file with a format version and a checksum.
type record struct {
	Format   int             `json:"format"`
	Checksum uint32          `json:"checksum"`
	Value    json.RawMessage `json:"value"`
}

// WriteRecord replaces the record at path, in the steps of [Install].
func WriteRecord(name, path string, format int, value any) error {
	text, err := json.Marshal(value)
	if err == nil {
		text, err = json.MarshalIndent(record{format, crc32.ChecksumIEEE(text), text}, "", "  ")
	}
	if err != nil {
		return err
	}
	return WriteFile(name, path, append(text, '\n'))
}

// ReadRecord reads what [WriteRecord] wrote.
func ReadRecord(path string, format int, value any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var r record
	var compact bytes.Buffer
	if json.Unmarshal(text, &r) != nil || json.Compact(&compact, r.Value) != nil || crc32.ChecksumIEEE(compact.Bytes()) != r.Checksum {
		return fmt.Errorf("%s: %w", path, ErrDamaged)
	}
	if r.Format != format {
		return fmt.Errorf("%s: format %d is unknown; this build reads format %d", path, r.Format, format)
	}
	return json.Unmarshal(r.Value, value)
}
