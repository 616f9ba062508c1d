package service

import (
	"io"
	"sync"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/chunks"
)

// maxRecentChunks bounds the chunks in [recentLists], at 40 bytes each.
const maxRecentChunks = 2 * chunks.MaxChunks

// recentLists holds the lists of blobs from their upload to their write, which then need not read them again.
type recentLists struct {
	mu     sync.Mutex
	lists  map[artifact.Blob]*chunks.List
	chunks int
}

// splitting calls stage with body, whose length is size or -1, and keeps the list of the blob that it returns.
func (r *recentLists) splitting(body io.Reader, size int64, stage func(io.Reader) (artifact.Blob, error)) (artifact.Blob, error) {
	if size >= 0 && !chunks.HasList(size) {
		return stage(body)
	}
	tee := &chunks.Tee{Reader: body}
	blob, err := stage(tee)
	if list := tee.List(); err == nil && list != nil {
		r.take(blob)
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.lists == nil || r.chunks > maxRecentChunks { // abandoned uploads leave theirs
			r.lists, r.chunks = map[artifact.Blob]*chunks.List{}, 0
		}
		r.lists[blob], r.chunks = list, r.chunks+len(list.Chunks)
	}
	return blob, err
}

func (r *recentLists) take(blob artifact.Blob) *chunks.List {
	r.mu.Lock()
	defer r.mu.Unlock()
	list := r.lists[blob]
	if list != nil {
		delete(r.lists, blob)
		r.chunks -= len(list.Chunks)
	}
	return list
}
