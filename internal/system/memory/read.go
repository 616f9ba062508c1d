package memory

import (
	"errors"
	"fmt"
	"io"
	"os"
)

// ErrTooLong reports input past the limit that the caller gave.
var ErrTooLong = errors.New("it is longer than the limit")

// ReadAll reads r to its end. It fails with [ErrTooLong] after limit bytes, and with
// [ErrLimit] when there is no room for more. expected is the likely length, or 0.
func ReadAll(r io.Reader, expected, limit int64) ([]byte, error) {
	var data []byte
	for capacity := max(expected, 4096); expected <= limit && int64(len(data)) <= limit; capacity *= 2 {
		grown, err := Allocate(min(capacity, limit) + 1) // one more, to see the end
		if err != nil {
			return nil, err
		}
		for data = append(grown[:0], data...); len(data) < len(grown) && err == nil; {
			var n int
			n, err = r.Read(grown[len(data):])
			data = grown[:len(data)+n]
		}
		switch {
		case int64(len(data)) > limit:
		case errors.Is(err, io.EOF):
			return data, nil
		case err != nil:
			return nil, err
		}
	}
	return nil, ErrTooLong
}

// ReadFile is like [os.ReadFile], but fails with [ErrLimit] if there is no room for the file.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	const unlimited = 1 << 62
	data, err := ReadAll(f, info.Size(), unlimited)
	if errors.Is(err, ErrLimit) {
		err = fmt.Errorf("read %s: %w", path, err)
	}
	return data, err
}
