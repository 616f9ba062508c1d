package blobfile

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"io"

	"github.com/artifactd/artifactd/artifact"
)

// retryAfter is how many chunks stay raw after one that compressed to over two fifths
// of its size. Weights that were widened from 16 bits compress to about half, and
// compressing them all would take three times as long as compiling their model.
const retryAfter = 31

// Write copies r to w in the file format and returns the digest and size of what it read.
func Write(w io.Writer, r io.Reader) (artifact.Blob, error) {
	buffer := chunks.Get().(*[ChunkSize]byte)
	defer chunks.Put(buffer)
	var blob artifact.Blob
	var index []byte
	hash := sha256.New()
	for skip := 0; ; {
		n, err := fill(r, buffer[:])
		if err != nil {
			return blob, err
		}
		if n == 0 {
			break
		}
		stored := buffer[:n]
		hash.Write(stored)
		blob.Size += int64(n)
		if skip > 0 {
			skip--
		} else {
			stored = Pack(stored)
			if 5*len(stored) > 2*n {
				skip = retryAfter
			}
		}
		index = binary.BigEndian.AppendUint32(index, uint32(len(stored)))
		index = binary.BigEndian.AppendUint32(index, crc32.Checksum(stored, castagnoli))
		if _, err := w.Write(stored); err != nil {
			return blob, err
		}
		if n < ChunkSize {
			break
		}
	}
	hash.Sum(blob.Digest[:0])
	_, err := w.Write(appendFooter(index, blob))
	return blob, err
}

func appendFooter(index []byte, blob artifact.Blob) []byte {
	tail := append(binary.BigEndian.AppendUint64(index, uint64(blob.Size)), blob.Digest[:]...)
	tail = binary.BigEndian.AppendUint32(tail, crc32.Checksum(tail, castagnoli))
	return append(append(tail, magic...), format, ^byte(format))
}

// fill is io.ReadFull, but keeps a clean end apart from a stream that was cut
// off, which also reports io.ErrUnexpectedEOF.
func fill(r io.Reader, buffer []byte) (int, error) {
	total := 0
	for total < len(buffer) {
		n, err := r.Read(buffer[total:])
		total += n
		if err == io.EOF {
			break
		} else if err != nil {
			return total, err
		}
	}
	return total, nil
}
