// Package blobfile is the format of a blob on disk, and in a bucket (bucket.go).
//
// A file is the blob in chunks of 256 KiB, then a stored length and a CRC-32C
// for each chunk, then a footer. A reader checks a chunk before it hands out any
// of it, so a range is as safe as the whole. A chunk is compressed if its
// stored length is less than its own.
package blobfile

import (
	"errors"
	"hash/crc32"
	"slices"
	"sync"

	"github.com/klauspost/compress"
	"github.com/klauspost/compress/zstd"
)

// ChunkSize is the length of each chunk but the last, before compression.
const ChunkSize = 256 << 10

const (
	indexSize = 4 + 4 // stored length, checksum

	// The footer: size, digest, checksum of these and the index, magic, and
	// the format with its complement, which tells a later format from a flipped bit.
	footerSize = 8 + 32 + 4 + len(magic) + 2
	magic      = "ARTBLOB"
	format     = 1
)

// MaxPacked is the largest input to [Pack].
const MaxPacked = 2 * ChunkSize

// ErrDamaged is matched by errors about bytes that fail their checks.
var ErrDamaged = errors.New("the blob is damaged")

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	chunks     = sync.Pool{New: func() any { return new([ChunkSize]byte) }}

	// The constructors fail only on invalid options.
	encoder      = sync.OnceValue(func() *zstd.Encoder { return newEncoder(false) })
	tightEncoder = sync.OnceValue(func() *zstd.Encoder { return newEncoder(true) })
	decoder      = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(2*MaxPacked))
		return d
	})
)

// newEncoder returns an encoder that, with tight, also compresses data in which nothing repeats, such as weights.
func newEncoder(tight bool) *zstd.Encoder {
	e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(tight),
		zstd.WithWindowSize(MaxPacked), zstd.WithEncoderConcurrency(4), zstd.WithLowerEncoderMem(true))
	return e
}

// PackTightly is like [Pack], but takes any saving. It may return the result in buffer.
func PackTightly(buffer, data []byte) []byte {
	if packed := tightEncoder().EncodeAll(data, buffer[:0]); len(packed) < len(data) {
		return packed
	}
	return data
}

// Pack returns data compressed if that saves a quarter, and otherwise data itself.
func Pack(data []byte) []byte {
	if len(data) < 128 || len(data) <= 16<<10 && compress.Estimate(data) < 0.07 {
		return data
	}
	if packed := encoder().EncodeAll(data, nil); len(packed) <= len(data)-len(data)/4 {
		return packed
	}
	return data
}

// Unpack appends to dst the size bytes that Pack made stored from.
func Unpack(dst, stored []byte, size int) ([]byte, error) {
	if size < 0 || size > MaxPacked {
		return nil, ErrDamaged
	}
	dst = slices.Grow(dst, size)
	if len(stored) == size {
		return append(dst, stored...), nil
	}
	data, err := decoder().DecodeAll(stored, dst)
	if err != nil || len(data)-len(dst) != size {
		return nil, ErrDamaged
	}
	return data, nil
}

// GuessUnpacked is [Unpack] for an unknown size. It guesses wrong if Pack was given a zstd
// frame and kept it as it was, so check the result, which may be stored itself or lie in buffer.
func GuessUnpacked(buffer, stored []byte) []byte {
	if data, err := decoder().DecodeAll(stored, buffer[:0]); err == nil && len(data) > len(stored) {
		return data
	}
	return stored
}
