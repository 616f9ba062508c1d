package raftlog

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/artifactd/artifactd/internal/system/disk"
)

// Reopen makes a log that has failed usable again, as a restart would: the
// entries that were not durable are gone. Raft must be stopped.
func (l *Log) Reopen() error {
	l.writing.Lock()
	defer l.writing.Unlock()
	if _, err := l.rewriteDeleted(); err != nil {
		return err
	}
	// After a failed sync the page cache may show records that the disk lacks.
	if last := l.lastSegment(); last != nil {
		if err := last.truncate(last.end); err != nil {
			return err
		}
	}
	opened, err := Open(l.dir, l.segmentSize)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, segment := range l.segments {
		_ = segment.file.Close() // all that it holds is synced
	}
	l.segments, l.entries = opened.segments, opened.entries
	l.failure.Store(opened.failure.Load())
	return nil
}

// RewriteDeleted writes again, from the open files, any segment that has been deleted from the folder.
func (l *Log) RewriteDeleted() (rewritten bool, err error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.rewriteDeleted()
}

func (l *Log) rewriteDeleted() (rewritten bool, err error) {
	if err := disk.MakeDir(l.dir); err != nil {
		return false, err
	}
	for _, segment := range l.segments {
		path := segment.file.Name()
		if deleted, err := disk.Deleted(segment.file); err != nil {
			return rewritten, err
		} else if !deleted {
			continue
		}
		data, err := io.ReadAll(io.NewSectionReader(segment.file, 0, segment.end))
		if err != nil {
			return rewritten, err
		}
		file, err := create("segment", path, data)
		if err != nil {
			return rewritten, err
		}
		l.mu.Lock()
		old := segment.file
		segment.file, segment.allocated, rewritten = file, segment.end, true
		l.mu.Unlock()
		_ = old.Close()
	}
	return rewritten, nil
}

// RewriteDeleted writes the votes again if their file has been deleted.
func (v *Votes) RewriteDeleted() (rewritten bool, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if deleted, err := disk.Deleted(v.file); err != nil || !deleted {
		return false, err
	}
	raw, err := v.state.encode()
	if err := errors.Join(err, disk.MakeDir(filepath.Dir(v.file.Name()))); err != nil {
		return false, err
	}
	file, err := create("votes", v.file.Name(), append(raw, raw...))
	if err != nil {
		return false, err
	}
	_ = v.file.Close()
	v.file = file
	return true, nil
}

// create durably writes a file, in the steps of [disk.Install], and opens it. After an error there is no file.
func create(step, path string, data []byte) (*os.File, error) {
	err := disk.WriteFile(step, path, data)
	if err != nil {
		_ = os.Remove(path)
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR, 0)
}
