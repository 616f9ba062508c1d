package service

import (
	"context"
	"errors"
	"io"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/chunks"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Every blob is staged whole, however it arrived. Only the write replaces a large one with the
// chunks that the store lacks, so it can always fall back to the staged file.

const (
	// A source is kept whole for as long as any of it is needed. So it is used only if one part in
	// sourceShare of it is, and a blob keeps at most that many times its size.
	sourceShare = 4
	// listBudget bounds the lists of one change. Blobs beyond it are stored whole, with no list.
	listBudget = chunks.MaxEncoded
)

// locateChunks finds a blob's chunks in the store. A view through scopes finds them only in the blobs that those own.
func locateChunks(v storeapi.View, list *chunks.List) *chunks.List {
	return list.Locate(v.SimilarChunks(list.Sample()), v.CanBeSource)
}

// chooseSources returns the list with the chunks located that are worth sharing in the store, or else nil.
// capacity is the store's size, or 0.
func chooseSources(v storeapi.View, blob artifact.Blob, list *chunks.List, capacity int64) *chunks.List {
	if sources := v.Sources(blob); len(sources) > 0 { // it stays as it is, unless it turns out to be damaged
		if slices.ContainsFunc(sources, func(source artifact.Blob) bool { return !v.CanBeSource(source) }) {
			return nil
		}
		return v.Chunks(blob.Digest)
	}
	if _, err := v.Blob(blob.Digest); err == nil { // a file stays one
		return nil
	}
	located := locateChunks(v, list)
	used := located.Used()
	located = list.Locate([]*chunks.List{located}, func(source artifact.Blob) bool { return sourceShare*used[source] >= source.Size })
	footprint := blob.Size - located.Shared()
	for _, source := range located.Sources {
		footprint += source.Size
	}
	evictsItself := capacity > 0 && footprint > capacity-capacity/4
	if evictsItself || !located.WorthSharing() {
		return nil
	}
	return located
}

// writeWithBlobs applies a command that brings blobs.
func (b *Backend) writeWithBlobs(ctx context.Context, command raftcmd.Command, payload storeapi.Payload, result any) (artifact.Revision, error) {
	request := requestID(ctx)
	large, err := b.deduplicate(ctx, payload)
	if err != nil {
		return 0, storeapi.NotAppliedError{Err: err}
	}
	revision, err := b.Writer.Write(ctx, request, command, withChunks(payload, large), result)
	var hadSources bool
	for _, l := range large {
		hadSources, l.composite = hadSources || l.composite != nil, nil
	}
	if hadSources && errors.Is(err, artifact.MissingBlobs) { // one may have been evicted meanwhile
		return b.Writer.Write(ctx, request, command, withChunks(payload, large), result)
	}
	return revision, err
}

// A largeBlob is a staged blob that has a list.
type largeBlob struct {
	list      *chunks.List
	composite *chunks.List    // nil if it is stored whole
	rest      []artifact.Blob // the composite's new source, if it needs one
}

// withChunks returns the payload with the lists of its large blobs, and with only the rest of each composite.
func withChunks(payload storeapi.Payload, large map[artifact.Blob]*largeBlob) storeapi.Payload {
	if len(large) == 0 {
		return payload
	}
	whole, budget := payload.Files, listBudget
	payload.Files = nil
	added := map[artifact.Blob]bool{} // two composites may have the same rest
	for _, blob := range whole {
		files := []artifact.Blob{blob}
		if l := large[blob]; l != nil {
			list, rest := l.list, files
			if l.composite != nil {
				list, rest = l.composite, l.rest
			}
			if encoded := list.Encode(); len(encoded) <= budget {
				payload.Lists = append(payload.Lists, storeapi.ChunkList{Blob: blob, Encoded: encoded})
				files, budget = rest, budget-len(encoded)
			}
		}
		for _, file := range files {
			if !added[file] {
				payload.Files, added[file] = append(payload.Files, file), true
			}
		}
	}
	return payload
}

// deduplicate makes composites of those of a payload's files that the store has enough of.
// Their writer has brought every byte, so any scope's blobs may be the sources.
func (b *Backend) deduplicate(ctx context.Context, payload storeapi.Payload) (map[artifact.Blob]*largeBlob, error) {
	var large map[artifact.Blob]*largeBlob
	for _, blob := range payload.Files {
		if list := b.stagedList(payload.Upload, blob); list != nil {
			if large == nil {
				large = map[artifact.Blob]*largeBlob{}
			}
			large[blob] = &largeBlob{list: list}
		}
	}
	if large == nil {
		return nil, nil
	}
	err := b.whole.Reader.View(ctx, func(v storeapi.View) error {
		for blob, l := range large {
			l.composite = chooseSources(v, blob, l.list, b.capacity())
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for blob, l := range large {
		group.Go(func() error {
			// If a source is lost, damaged or out of reach, or the disk is full, the whole blob will do.
			if l.composite != nil && b.stageRest(ctx, payload.Upload, blob, l) != nil {
				l.composite = nil
			}
			return nil
		})
	}
	return large, group.Wait()
}

// stageRest compares a composite's chunks with their sources, and adds its other chunks to the upload.
func (b *Backend) stageRest(ctx context.Context, upload storeapi.ID, blob artifact.Blob, l *largeBlob) error {
	content, err := b.Blobs.OpenStaged(upload, blob)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := l.composite.Compare(content, b.sourceOpener(ctx)); err != nil || l.composite.Shared() == blob.Size {
		return err
	}
	if _, err := content.Seek(0, io.SeekStart); err != nil {
		return err
	}
	rest, err := l.composite.StoreRest(content, func(r io.Reader) (artifact.Blob, error) {
		return b.Blobs.StageBlob(upload, artifact.Digest{}, r, -1)
	})
	l.rest = []artifact.Blob{rest}
	return err
}

func (b *Backend) sourceOpener(ctx context.Context) chunks.Opener {
	return func(source artifact.Blob) (io.ReadSeekCloser, error) {
		return b.whole.Blobs.OpenDigest(ctx, source.Digest)
	}
}

func (b *Backend) capacity() int64 {
	if b.Capacity != nil {
		return b.Capacity()
	}
	return b.MaxSize
}

// stagedList returns the list of a staged blob, or nil if it has none.
func (b *Backend) stagedList(upload storeapi.ID, blob artifact.Blob) *chunks.List {
	if !chunks.HasList(blob.Size) {
		return nil
	}
	if list := b.recent.take(blob); list != nil {
		return list
	}
	content, err := b.Blobs.OpenStaged(upload, blob)
	if err != nil {
		return nil // the write reports it
	}
	defer content.Close()
	list, _ := chunks.Split(content)
	return list
}
