package store

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// The size of one step of a restore.
const (
	restoreRows  = 1 << 20
	restoreFiles = 256
	restoreBytes = 256 << 20
	clearBatch   = 4096
)

// The actions of a restore.
const (
	beginRestore  = "begin"
	clearRestore  = "clear"
	fillRestore   = "fill"
	finishRestore = "finish" // Rows is the backup's head row, or nothing to give up
)

func (s *replica) Restore(backup io.Reader, limit int64, commit func(storeapi.RestoreStep, storeapi.Payload) (more bool, err error)) (artifact.Backup, error) {
	r := s.newRestorer(commit, limit, false)
	source := &sourceReader{Reader: backup}
	about, err := readBackup(source, s.checkingVersion(r.addRow), r.addFile)
	if err == nil {
		err = r.finish()
	}
	if err == nil || !r.begun {
		return about, err
	}
	s.Abandon(r.payload.Upload)
	// An interrupted restore stays unfinished, so that no client's write can make the store
	// non-empty before it is run again. It is given up only if the backup itself is unusable.
	isUnusable := source.err == nil && (errors.Is(err, artifact.Invalid) || errors.Is(err, artifact.TooLarge))
	if r.clear() == nil && isUnusable {
		_, _ = r.step(finishRestore, nil, storeapi.Payload{}) // or else the next restore takes over
	}
	return about, cmp.Or(source.err, err)
}

// A sourceReader records a failure of its source, to tell an interrupted restore from a bad backup.
type sourceReader struct {
	io.Reader
	err error
}

func (r *sourceReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF {
		r.err = fmt.Errorf("the restore was interrupted, so run it again: %w", err)
	}
	return n, err
}

// A restorer turns a backup into the changes that [txn.Restore] applies: begin, clear, fill and finish.
type restorer struct {
	store      *replica
	commit     func(storeapi.RestoreStep, storeapi.Payload) (bool, error)
	session    int64
	begun      bool
	savedIndex bool

	taken, limit int64 // bytes of rows and files

	head    []byte
	rows    []byte
	payload storeapi.Payload
	bytes   int64 // in payload
}

func (s *replica) newRestorer(commit func(storeapi.RestoreStep, storeapi.Payload) (bool, error), limit int64, savedIndex bool) *restorer {
	return &restorer{store: s, commit: commit, limit: limit, savedIndex: savedIndex, session: 1 + rand.Int64N(1<<52)}
}

// isRestored reports whether a restore replaces a table's rows.
func isRestored(table kv.Table, savedIndex bool) bool {
	if table == headTable || table == requestsTable || table == bucketTable {
		return false
	}
	return savedIndex || !isAccessTable(table) && !isBucketTable(table)
}

func (r *restorer) finish() error {
	r.head, r.rows = r.store.skipRevisions(r.head, r.rows)
	err := r.flush()
	if err == nil {
		_, err = r.step(finishRestore, r.head, storeapi.Payload{})
	}
	return err
}

func (r *restorer) step(action string, rows []byte, payload storeapi.Payload) (bool, error) {
	return r.commit(storeapi.RestoreStep{Session: r.session, Action: action, Rows: rows, SavedIndex: r.savedIndex}, payload)
}

func (r *restorer) begin() error {
	if r.begun {
		return nil
	}
	if _, err := r.step(beginRestore, nil, storeapi.Payload{}); err != nil {
		return err
	}
	r.begun = true
	return r.clear()
}

func (r *restorer) clear() (err error) {
	for more := true; more && err == nil; {
		more, err = r.step(clearRestore, nil, storeapi.Payload{})
	}
	return err
}

func (r *restorer) count(size int64) error {
	if size > r.limit-r.taken {
		return artifact.Refuse(artifact.TooLarge, "the backup holds more than the node's --max-decompressed of %d bytes", r.limit)
	}
	r.taken += size
	return nil
}

func (r *restorer) addRow(table kv.Table, key, value []byte) error {
	if err := r.count(int64(len(key) + len(value))); err != nil {
		return err
	}
	if table == headTable {
		r.head = bytes.Clone(value)
	} else if isRestored(table, r.savedIndex) {
		r.rows = appendRow(r.rows, table, key, value)
	}
	if len(r.rows) >= restoreRows {
		return r.flush()
	}
	return r.begin()
}

func (r *restorer) addFile(blob artifact.Blob, content io.Reader) error {
	if err := r.count(blob.Size); err != nil {
		return err
	}
	if r.payload.Upload == (storeapi.ID{}) {
		r.payload.Upload = storeapi.NewID()
	}
	if _, err := r.store.Stage(r.payload.Upload, blob.Digest, content); err != nil {
		return err
	}
	r.payload.Files, r.bytes = append(r.payload.Files, blob), r.bytes+blob.Size
	if len(r.payload.Files) >= restoreFiles || r.bytes >= restoreBytes {
		return r.flush()
	}
	return nil
}

func (r *restorer) flush() error {
	err := r.begin()
	if err == nil {
		err = r.store.checkFree(int64(len(r.rows)))
	}
	if err == nil {
		_, err = r.step(fillRestore, appendRow(r.rows, "", nil, nil), r.payload)
	}
	if err == nil {
		r.rows, r.payload, r.bytes = r.rows[:0], storeapi.Payload{}, 0
	}
	return err
}

func (tx *txn) Restore(step *storeapi.RestoreStep) (more bool, err error) {
	if recovering := tx.Bucket().Recovering; recovering && !step.SavedIndex {
		return false, artifact.Refuse(artifact.Conflict, "the cluster is being rebuilt from its bucket")
	} else if !recovering && step.SavedIndex {
		return false, artifact.Refuse(artifact.Conflict, "the cluster has been rebuilt from its bucket already")
	}
	if step.Action == beginRestore {
		if usage := tx.head.usage; tx.head.restoring == 0 && usage.Codes+usage.Objects > 0 {
			return false, artifact.Refuse(artifact.Conflict, "a backup restores only into an empty store, and this one has %d codes and %d objects",
				usage.Codes, usage.Objects)
		}
		tx.head.restoring, tx.head.usage = step.Session, artifact.Usage{}
		return false, nil
	}
	if tx.head.restoring != step.Session {
		return false, artifact.Refuse(artifact.Conflict, "another restore has taken over")
	}
	switch step.Action {
	case clearRestore:
		return tx.clearSome(step.SavedIndex), nil
	case fillRestore:
		return false, tx.insert(step.Rows)
	case finishRestore:
		old := parseHead(step.Rows)
		tx.head.restoring, tx.head.usage, tx.head.serial = 0, old.usage, max(tx.head.serial, old.serial)
		// The rows hold revisions, so new ones must be above them.
		tx.head.base = max(tx.head.base, old.revision+1-int64(tx.change.Index))
		tx.NewHistory()
		tx.updateBucket(func(b *storeapi.Bucket) { b.Recovering = false })
		tx.countFiles()
		tx.head.ownersCounted = 0
		tx.countOwners()
		return false, nil
	}
	return false, fmt.Errorf("the restore action %q is unknown to this build", step.Action)
}

// clearSome deletes a batch of rows. Replicas may differ in their rows of kv.Bulk, which a full disk
// deletes early. So from version 2 on those go with their blobs' records, and do not count.
func (tx *txn) clearSome(savedIndex bool) (more bool) {
	cleared, countsBulk := 0, tx.Version() < storeapi.Version2
	for _, table := range tx.kv.Tables() {
		for key, row := range tx.kv.Scan(table, nil, nil) {
			if !isRestored(table, savedIndex) {
				break
			}
			if table != kv.Bulk || countsBulk {
				cleared++
			}
			if cleared > clearBatch {
				return true
			}
			if table == blobsTable && len(key) == len(artifact.Digest{}) {
				tx.dropped = append(tx.dropped, digestAt(key))
				if record := parseBlobRecord(row); record.inline() && !countsBulk {
					tx.kv.Delete(kv.Bulk, ordered(record.serial))
				}
				if !savedIndex { // or the next try would bring back a placement whose object is to be deleted
					tx.dropPlacement(tx.placement(digestAt(key)))
				}
			}
			tx.kv.Delete(table, key)
		}
	}
	return false
}

func (tx *txn) insert(rows []byte) error {
	err := readRows(bufio.NewReader(bytes.NewReader(rows)), func(table kv.Table, key, value []byte) error {
		if err := kv.CheckRow(table, key); err != nil {
			return err
		}
		tx.kv.Put(table, key, value)
		return nil
	})
	if err != nil {
		return unusable(err)
	}
	return nil
}
