package store

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/chunks"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// A large blob may have a list of its chunks. If the list has sources, the blob is a composite: it has
// no file, and holds a reference on each source. A source is always a file, and a file never becomes
// a composite. So all that copies, checks or deletes files need not know about chunks.
const (
	chunkListsTable     kv.Table = "chunk-lists"     // digest → chunks.List
	chunkSummariesTable kv.Table = "chunk-summaries" // digest → chunkSummary
	chunkIndexTable     kv.Table = "chunk-index"     // a fingerprint of a sample, the summary's serial counted down → digest
)

const (
	// chunkRowsCost is about what a list's summary and index rows take.
	chunkRowsCost = 1536
	// maxSimilar bounds the blobs whose lists one search reads, and then the sources whose lists it reads too.
	maxSimilar = 4
	// maxSeen bounds the rows of one fingerprint that a search looks at.
	maxSeen = 256
)

// A chunkSummary is the part of a list that is quick to read.
type chunkSummary struct {
	Serial  int64           `json:"serial"`
	Cost    int64           `json:"cost"` // the list's share of the usage
	Sample  []uint64        `json:"sample"`
	Sources []artifact.Blob `json:"sources,omitempty"`
}

func (s *chunkSummary) indexKey(fingerprint uint64) []byte {
	return append(ordered(fingerprint), ordered(math.MaxInt64-s.Serial)...)
}

// chunkSummary returns the zero value for a blob that has no list.
func (v *view) chunkSummary(blob artifact.Blob) (summary chunkSummary) {
	if chunks.HasList(blob.Size) {
		summary, _ = lookup[chunkSummary](v, chunkSummariesTable, blob.Digest[:])
	}
	return summary
}

func (v *view) Sources(blob artifact.Blob) []artifact.Blob { return v.chunkSummary(blob).Sources }

func (v *view) ChunkSample(blob artifact.Blob) []uint64 { return v.chunkSummary(blob).Sample }

func (v *view) Chunks(digest artifact.Digest) *chunks.List {
	row := v.kv.Get(chunkListsTable, digest[:])
	if row == nil {
		return nil
	}
	list, err := chunks.Parse(row)
	if err != nil {
		panic("decoding the chunks of blob " + digest.Short() + ": " + err.Error()) // as in decode
	}
	return list
}

func (v *view) SimilarChunks(sample []uint64) []*chunks.List {
	return v.similarChunks(sample, func(artifact.Digest) bool { return true })
}

// similarChunks returns only the lists of blobs for which usable is true.
func (v *view) similarChunks(sample []uint64, usable func(artifact.Digest) bool) (lists []*chunks.List) {
	votes, order := map[artifact.Digest]int{}, map[artifact.Digest]int64{}
	for _, fingerprint := range sample {
		found, seen := 0, 0
		for key, row := range v.kv.Scan(chunkIndexTable, ordered(fingerprint), nil) {
			if usable(digestAt(row)) {
				votes[digestAt(row)]++
				order[digestAt(row)] = numberAt(key[8:])
				found++
			}
			if seen++; found == 2*maxSimilar || seen == maxSeen {
				break
			}
		}
	}
	similar := slices.SortedFunc(maps.Keys(votes), func(a, b artifact.Digest) int {
		return cmp.Or(cmp.Compare(votes[b], votes[a]), cmp.Compare(order[a], order[b]))
	})
	similar = similar[:min(len(similar), maxSimilar)]
	// The sources come too: each of the newest blobs may have replaced a part of their base that this one keeps.
	for i := 0; i < len(similar) && len(lists) < 2*maxSimilar; i++ {
		list := v.Chunks(similar[i])
		if list == nil {
			continue
		}
		for _, source := range list.Sources {
			if !slices.Contains(similar, source.Digest) && usable(source.Digest) {
				similar = append(similar, source.Digest)
			}
		}
		if len(list.Sources) == 0 {
			list = list.Within(artifact.Blob{Digest: similar[i], Size: list.Size()})
		}
		lists = append(lists, list)
	}
	return lists
}

func (v *view) CanBeSource(blob artifact.Blob) bool {
	record, found := v.blob(blob.Digest)
	return found && record.isFile() && (!v.Bucket().Attached() || v.placement(blob.Digest).Good())
}

// footprint returns the share of the usage that the blobs keep, with their lists and sources.
func (v *view) footprint(blobs ...artifact.Blob) (total int64) {
	all := distinct(blobs)
	for _, blob := range blobs {
		for _, source := range v.Sources(blob) {
			all[source] = true
		}
	}
	for blob := range all {
		record, _ := v.blob(blob.Digest)
		total += record.cost + v.chunkSummary(blob).Cost
	}
	return total
}

// payloadList returns the list that the change brings for a blob, or nil.
func (tx *txn) payloadList(blob artifact.Blob) (*chunks.List, error) {
	if !chunks.HasList(blob.Size) {
		return nil, nil
	}
	lists := tx.change.Payload.Lists
	i := slices.IndexFunc(lists, func(l storeapi.ChunkList) bool { return l.Blob == blob })
	if i < 0 {
		return nil, nil
	}
	list, err := chunks.Parse(lists[i].Encoded)
	if err == nil && (list.Size() != blob.Size || len(list.Sources) > 0 && list.Shared() != blob.Size) {
		err = artifact.Refuse(artifact.Invalid, "the list of chunks does not cover blob %s", blob.Digest.Short())
	}
	return list, err
}

// addList gives a list to a blob that has none.
func (tx *txn) addList(blob artifact.Blob, list *chunks.List) error {
	if err := tx.retainSources(blob, list.Sources); err != nil {
		return err
	}
	row := list.Encode()
	summary := chunkSummary{Serial: tx.nextSerial(), Cost: int64(len(row)) + chunkRowsCost, Sample: list.Sample(), Sources: list.Sources}
	tx.kv.Put(chunkListsTable, blob.Digest[:], row)
	tx.kv.Put(chunkSummariesTable, blob.Digest[:], encode(summary))
	for _, fingerprint := range summary.Sample {
		tx.kv.Put(chunkIndexTable, summary.indexKey(fingerprint), blob.Digest[:])
	}
	tx.head.usage.Bytes += summary.Cost
	return nil
}

// retainSources calls a composite missing if a source has been dropped since the writer chose it. The writer then brings it whole.
func (tx *txn) retainSources(composite artifact.Blob, sources []artifact.Blob) error {
	if len(sources) == 0 {
		return nil
	}
	payload := tx.payloadBlobs()
	for _, source := range sources {
		if record, found := tx.blob(source.Digest); found && !record.isFile() || !found && !payload[source.Digest].isFile {
			return missingBlobs([]artifact.Blob{composite})
		}
	}
	return tx.retain(sources...)
}

// dropList deletes a blob's list, if it has one. The caller must release the sources that it returns.
func (tx *txn) dropList(blob artifact.Blob) []artifact.Blob {
	summary := tx.chunkSummary(blob)
	if summary.Serial == 0 {
		return nil
	}
	tx.kv.Delete(chunkListsTable, blob.Digest[:])
	tx.kv.Delete(chunkSummariesTable, blob.Digest[:])
	for _, fingerprint := range summary.Sample {
		tx.kv.Delete(chunkIndexTable, summary.indexKey(fingerprint))
	}
	tx.head.usage.Bytes -= summary.Cost
	return summary.Sources
}

// renewBlobs applies a payload to the blobs that the store has already. A composite takes the form
// in which it comes now, which repairs it if a source is lost. A file without a list gains one.
//
// The caller must release the old sources after the change's command. That may name one,
// which its writer has not put in the bucket, since it was there.
func (tx *txn) renewBlobs() (oldSources []artifact.Blob, _ error) {
	payload := tx.change.Payload
	// Without an upload the files are no new copies. During a restore, a record may lack the rows that go with it.
	if payload.Upload == (storeapi.ID{}) || tx.head.restoring != 0 {
		return nil, nil
	}
	for _, blob := range payload.Files {
		if record, _ := tx.blob(blob.Digest); record.isComposite() {
			record.serial, record.cost = 0, record.size
			tx.putBlob(blob.Digest, record)
			tx.fileAdded(record)
			tx.head.usage.Bytes += record.cost
			oldSources = append(oldSources, tx.dropList(blob)...)
		}
	}
	for _, brought := range payload.Lists {
		record, found := tx.blob(brought.Digest)
		if !found || record.inline() || record.isFile() && tx.chunkSummary(brought.Blob).Serial != 0 {
			continue
		}
		list, err := tx.payloadList(brought.Blob)
		if err == nil && list != nil && record.isComposite() == (len(list.Sources) > 0) {
			oldSources = append(oldSources, tx.dropList(brought.Blob)...)
			err = tx.addList(brought.Blob, list)
		}
		if err != nil {
			return nil, err
		}
	}
	return oldSources, nil
}
