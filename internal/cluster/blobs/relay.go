package blobs

import (
	"errors"
	"io"

	"github.com/artifactd/artifactd/artifact"
)

// A relay serves a blob from the peers' copies, on a node that has no room for its own.
type relay struct {
	source *peerReader
	offset int64
}

func (b *Replicator) relay(blob artifact.Blob) (io.ReadSeekCloser, error) {
	source := b.readFromPeers(blob)
	if err := source.next(); err != nil { // while the caller can still answer with a miss
		return nil, err
	}
	return &relay{source: source}, nil
}

func (r *relay) Read(p []byte) (int, error) {
	if r.source.offset != r.offset {
		r.source.close()
		r.source = r.source.owner.readFromPeers(r.source.blob)
		r.source.offset = r.offset
	}
	n, err := r.source.Read(p)
	r.offset += int64(n)
	return n, err
}

func (r *relay) Seek(offset int64, whence int) (int64, error) {
	offset += map[int]int64{io.SeekCurrent: r.offset, io.SeekEnd: r.source.blob.Size}[whence]
	if offset < 0 {
		return 0, errors.New("seek before the start of a blob")
	}
	r.offset = offset
	return offset, nil
}

func (r *relay) Close() error {
	r.source.close()
	return nil
}
