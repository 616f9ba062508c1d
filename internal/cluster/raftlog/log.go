// Package raftlog keeps Raft's log and votes on disk.
//
// The log is a sequence of append-only segment files with a checksum on every entry.
// Unlike the stock stores it can accept entries before they are durable, so that
// a leader writes its disk while its followers write theirs.
package raftlog

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/system/disk"
)

const cacheBytes = 8 << 20

// A slot locates one entry.
type slot struct {
	segment *segment // nil until the entry is durable
	offset  int64
	length  int
	term    uint64
	cached  *raft.Log
}

// A Log is a [raft.LogStore] with [Log.Append] and [Log.Sync] as the two halves of StoreLogs.
//
// Append adds slots under mu. A flush holds writing, writes the slots past durable without mu, so that
// appends go on, and then advances durable under mu. A slot keeps its cached entry at least until it is durable.
type Log struct {
	// Reserve, if it is set before the first write, is released when the disk is full.
	Reserve *disk.Reserve

	dir         string
	segmentSize int64
	failure     atomic.Pointer[failure]

	writing  sync.Mutex // guards the files and the next two fields; taken before mu
	segments []*segment
	buffer   []byte

	mu sync.RWMutex
	entries
}

type failure struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// entries is the log's index in memory.
type entries struct {
	first    uint64
	slots    []slot
	durable  int   // how many slots are on disk
	uncached int   // how many slots have left the cache
	cached   int64 // bytes in the cache
	bytes    int64 // of all slots
}

// Open opens the log in dir. A segment is closed once it has segmentSize bytes.
func Open(dir string, segmentSize int64) (*Log, error) {
	l := &Log{dir: dir, segmentSize: segmentSize}
	ctx, cancel := context.WithCancelCause(context.Background())
	l.failure.Store(&failure{ctx, cancel})
	if err := disk.MakeDir(dir); err != nil {
		return nil, err
	}
	if err := disk.SyncExisting(dir, filepath.Dir(dir)); err != nil {
		return nil, err
	}
	if err := l.load(); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Log) load() error {
	files, err := os.ReadDir(l.dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		number, isSegment := strings.CutSuffix(file.Name(), ".log")
		first, err := strconv.ParseUint(number, 10, 64)
		if !isSegment || err != nil {
			continue
		}
		if len(l.segments) == 0 {
			l.first = first
		} else if first != l.next() {
			return fmt.Errorf("%w: entries %d to %d are missing", ErrDamaged, l.next(), first-1)
		}
		segment, slots, err := openSegment(filepath.Join(l.dir, file.Name()), first)
		if err != nil {
			return err
		}
		l.segments, l.slots = append(l.segments, segment), append(l.slots, slots...)
	}
	l.durable, l.uncached, l.bytes = len(l.slots), len(l.slots), sizeOf(l.slots)
	if len(l.segments) == 0 {
		return nil
	}
	// This drops a torn write, and syncs one that only reached the page cache.
	return l.lastSegment().dropTorn()
}

// lastSegment returns nil if there is none.
func (l *Log) lastSegment() *segment {
	if len(l.segments) == 0 {
		return nil
	}
	return l.segments[len(l.segments)-1]
}

// Preallocated returns the bytes that can be appended without taking more of the disk.
func (l *Log) Preallocated() int64 {
	l.writing.Lock()
	defer l.writing.Unlock()
	if last := l.lastSegment(); last != nil && last.end < l.segmentSize {
		return last.allocated - last.end
	}
	return 0
}

func sizeOf(slots []slot) (bytes int64) {
	for i := range slots {
		bytes += recordSize(slots[i].length)
	}
	return bytes
}

// Close closes the files. Entries that were never synced are lost.
func (l *Log) Close() (err error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	for _, segment := range l.segments {
		err = errors.Join(err, segment.file.Close())
	}
	l.segments = nil
	l.fail(os.ErrClosed)
	return err
}

// Failed is closed once a write has failed or damage is found. The log then refuses writes until [Log.Reopen].
func (l *Log) Failed() <-chan struct{} { return l.failure.Load().ctx.Done() }

func (l *Log) fail(err error) { l.failure.Load().cancel(err) }

// Err returns why the log has failed, or nil.
func (l *Log) Err() error { return context.Cause(l.failure.Load().ctx) }

func (l *Log) next() uint64 { return l.first + uint64(len(l.slots)) }

func (l *Log) bounds() (first, last uint64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if len(l.slots) == 0 {
		return 0, 0
	}
	return l.first, l.next() - 1
}

// FirstIndex implements [raft.LogStore].
func (l *Log) FirstIndex() (uint64, error) {
	first, _ := l.bounds()
	return first, nil
}

// LastIndex implements [raft.LogStore].
func (l *Log) LastIndex() (uint64, error) {
	_, last := l.bounds()
	return last, nil
}

// Size returns the bytes that the entries take on disk.
func (l *Log) Size() int64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.bytes
}

// Fitting counts the newest entries that fit in the given bytes.
func (l *Log) Fitting(bytes int64) (count uint64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, slot := range slices.Backward(l.slots) {
		bytes -= recordSize(slot.length)
		if bytes < 0 {
			break
		}
		count++
	}
	return count
}

// GetLog implements [raft.LogStore].
func (l *Log) GetLog(index uint64, entry *raft.Log) error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if index < l.first || index >= l.next() {
		return raft.ErrLogNotFound
	}
	slot := &l.slots[index-l.first]
	if slot.cached != nil {
		*entry = *slot.cached
		return nil
	}
	raw := make([]byte, headerSize+slot.length)
	_, err := slot.segment.file.ReadAt(raw, slot.offset)
	h, data, ok := slot.segment.parseRecord(raw)
	if !ok || h.index != index {
		err = errors.Join(fmt.Errorf("%w: entry %d fails its checksum", ErrDamaged, index), err)
		l.fail(err)
		return err
	}
	*entry = raft.Log{Index: index, Term: h.term, Type: h.kind, Data: data}
	return nil
}

// StoreLog implements [raft.LogStore].
func (l *Log) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

// StoreLogs implements [raft.LogStore].
func (l *Log) StoreLogs(entries []*raft.Log) error {
	if err := l.Append(entries); err != nil {
		return err
	}
	return l.Sync()
}

// Append adds entries in memory only.
func (l *Log) Append(entries []*raft.Log) error {
	if err := l.Err(); err != nil || len(entries) == 0 {
		return err
	}
	first, last := l.bounds()
	switch index := entries[0].Index; {
	case index <= last:
		return fmt.Errorf("entry %d is in the log already", index)
	case last == 0 || index > last+1: // a snapshot covers the gap
		if err := l.DeleteRange(first, last); err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.slots) == 0 {
		l.first = entries[0].Index
	}
	for _, e := range entries {
		cached := &raft.Log{Index: e.Index, Term: e.Term, Type: e.Type, Data: e.Data}
		l.slots = append(l.slots, slot{length: len(e.Data), term: e.Term, cached: cached})
		l.bytes += recordSize(len(e.Data))
		l.cached += recordSize(len(e.Data))
	}
	return nil
}

// Durable reports whether every entry up to index is on disk.
func (l *Log) Durable(index uint64) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.durable == len(l.slots) || index < l.first+uint64(l.durable)
}

// Sync makes every entry so far durable.
func (l *Log) Sync() error {
	_, last := l.bounds()
	return l.SyncTo(last)
}

// SyncTo makes the entries up to index durable. Callers that wait together share one write.
func (l *Log) SyncTo(index uint64) error {
	if l.Durable(index) {
		return nil
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	if l.Durable(index) {
		return nil
	}
	return l.change(l.flush)
}

// change runs a step that writes to the files. An error marks the whole log as failed.
func (l *Log) change(step func() error) error {
	if err := l.Err(); err != nil {
		return err
	}
	if err := step(); err != nil {
		l.fail(fmt.Errorf("writing the Raft log: %w", err))
	}
	return l.Err()
}

func (l *Log) flush() error {
	l.mu.RLock()
	pending := l.slots[l.durable:]
	l.mu.RUnlock()
	if len(pending) == 0 {
		return nil
	}
	first := pending[0].cached.Index
	segment := l.lastSegment()
	if segment == nil || segment.end >= l.segmentSize {
		err := l.Reserve.Retry(func() (err error) {
			segment, err = createSegment(l.dir, first)
			return err
		})
		if err != nil {
			return err
		}
		l.segments = append(l.segments, segment)
	}
	records, offset := l.buffer[:0], segment.end
	for i := range pending {
		records = segment.appendRecord(records, pending[i].cached, first-1)
	}
	if cap(records) <= 1<<20 {
		l.buffer = records
	}
	if err := segment.write(records, l.Reserve); err != nil {
		return err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for range pending {
		slot := &l.slots[l.durable]
		slot.segment, slot.offset = segment, offset
		offset += recordSize(slot.length)
		l.durable++
	}
	for ; l.cached > cacheBytes && l.uncached < l.durable; l.uncached++ {
		l.cached -= recordSize(l.slots[l.uncached].length)
		l.slots[l.uncached].cached = nil
	}
	return nil
}
