package raftlog

import (
	"fmt"
	"slices"
)

// DeleteRange implements [raft.LogStore]. The range must touch one end of the log.
func (l *Log) DeleteRange(from, to uint64) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.change(func() error {
		if err := l.flush(); err != nil {
			return err
		}
		switch first, last := l.bounds(); {
		case to >= last && from <= first:
			l.keep(0, 0)
			return l.removeFrom(0)
		case to < first || from > last:
			return nil
		case from <= first:
			return l.dropPrefix(to + 1)
		}
		return l.dropSuffix(from)
	})
}

// keep drops the durable slots outside [from, to).
func (l *Log) keep(from, to int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.slots = slices.Concat(l.slots[from:to], l.slots[l.durable:])
	l.first += uint64(from)
	if from == to {
		l.first += uint64(l.durable - from)
	}
	l.durable = to - from
	l.uncached = min(max(l.uncached-from, 0), l.durable)
	l.bytes, l.cached = sizeOf(l.slots), sizeOf(l.slots[l.uncached:])
}

// dropPrefix removes only whole segments, so older entries may be back after a restart.
func (l *Log) dropPrefix(first uint64) error {
	l.keep(min(int(first-l.first), l.durable), l.durable)
	for len(l.segments) > 1 && l.segments[1].first <= first {
		oldest := l.segments[0]
		l.segments = l.segments[1:]
		if err := oldest.remove(); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) dropSuffix(from uint64) error {
	l.mu.RLock()
	cut := l.slots[from-l.first]
	l.mu.RUnlock()
	l.keep(0, int(from-l.first))
	if err := l.removeFrom(cut.segment.first + 1); err != nil {
		return err
	}
	return cut.segment.truncate(cut.offset)
}

// removeFrom removes the segments that start at or after index, newest first.
func (l *Log) removeFrom(index uint64) error {
	for n := len(l.segments); n > 0 && l.segments[n-1].first >= index; n-- {
		newest := l.segments[n-1]
		l.segments = l.segments[:n-1]
		if err := newest.remove(); err != nil {
			return err
		}
	}
	return nil
}

// Rebase empties the log unless it contains a snapshot's last entry, or starts right after it.
func (l *Log) Rebase(index, term uint64) error {
	l.mu.RLock()
	first, next := l.first, l.next()
	fits := len(l.slots) == 0 || first == index+1 || first <= index && index < next && l.slots[index-first].term == term
	l.mu.RUnlock()
	if fits {
		return nil
	}
	if first > index {
		return fmt.Errorf("%w: entries %d to %d are missing", ErrDamaged, index+1, first-1)
	}
	return l.DeleteRange(first, next-1)
}
