package ctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/store"
)

// IncompleteSuffix ends the name of a backup that lacks lost blobs. It must not replace an earlier one, which may hold them.
const IncompleteSuffix = ".incomplete"

// Backup writes a backup to path, which changes only once the backup has been read back and checked.
// If about has a loss, the file's name has IncompleteSuffix.
func (s *Session) Backup(ctx context.Context, path string) (about artifact.Backup, size int64, err error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return about, 0, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".partial-")
	if err != nil {
		return about, 0, fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(file.Name())
	defer file.Close()
	s.Printer.Progress("writing the backup", 0, 0)
	if err := s.Store.Backup(ctx, file); err != nil && !errors.Is(err, artifact.MissingBlobs) {
		return about, 0, err
	}
	about, size, err = s.checkBackup(ctx, file)
	if err != nil {
		return about, 0, err
	}
	if about.Loss != "" {
		path += IncompleteSuffix
	}
	return about, size, disk.Install("backup", file.Name(), path)
}

// Restore checks the whole backup at path, and then puts it into the store.
func (s *Session) Restore(ctx context.Context, path string) (artifact.Backup, error) {
	file, err := os.Open(path)
	if err != nil {
		return artifact.Backup{}, err
	}
	defer file.Close()
	about, size, err := s.checkBackup(ctx, file)
	if err != nil {
		return about, fmt.Errorf("%s: %w", path, err)
	}
	return s.Store.Restore(ctx, &progressFile{ctx, s, "restoring", file, size}, size)
}

func (s *Session) checkBackup(ctx context.Context, file *os.File) (artifact.Backup, int64, error) {
	info, err := file.Stat()
	if err != nil {
		return artifact.Backup{}, 0, err
	}
	size := info.Size()
	about, err := store.CheckBackup(io.NewSectionReader(&progressFile{ctx, s, "checking the backup", file, size}, 0, size))
	return about, size, err
}

// A progressFile shows how far it has been read, and stops when its context ends.
type progressFile struct {
	ctx     context.Context
	session *Session
	task    string
	file    *os.File
	size    int64
}

func (f *progressFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.ctx.Err(); err != nil {
		return 0, err
	}
	f.session.Printer.Progress(f.task, offset, f.size)
	return f.file.ReadAt(p, offset)
}
