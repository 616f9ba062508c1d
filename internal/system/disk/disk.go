// Package disk holds the steps that make a file durable. Each step has a name,
// with the failpoints NAME.before and NAME.after around it.
package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/artifactd/artifactd/internal/system/failpoint"
)

// Step runs do between the two failpoints of name.
func Step(name string, do func() error) error {
	if err := failpoint.Hit(name + ".before"); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	return failpoint.Hit(name + ".after")
}

// Sync makes a file's content, or a folder's names, durable.
func Sync(name, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(Step(name, f.Sync), f.Close())
}

// Install durably renames a finished file, in the steps NAME.sync, NAME.rename
// and NAME.dirsync.
func Install(name, from, to string) error {
	if err := Sync(name+".sync", from); err != nil {
		return err
	}
	if err := Step(name+".rename", func() error { return os.Rename(from, to) }); err != nil {
		return err
	}
	return Sync(name+".dirsync", filepath.Dir(to))
}

// WriteFile replaces a small file, whole or not at all. It has one caller at a time.
func WriteFile(name, path string, data []byte) error {
	err := os.WriteFile(path+".new", data, 0o600)
	if err == nil {
		err = Install(name, path+".new", path)
	}
	if err != nil {
		_ = os.Remove(path + ".new")
	}
	return err
}

// MakeDir durably creates a folder and any parents that it lacks.
func MakeDir(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(path)
	if parent != path {
		if err := MakeDir(parent); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return Sync("mkdir.dirsync", parent)
}

// Scratch returns a file in dir that has no name, and so vanishes when closed.
func Scratch(dir string) (*os.File, error) {
	f, err := os.CreateTemp(dir, "scratch-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Space returns the free and total bytes of the file system that holds path.
func Space(path string) (free, total int64, err error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return 0, 0, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	block := uint64(fs.Bsize)
	return int64(fs.Bavail * block), int64(fs.Blocks * block), nil
}

// Exists reports whether anything is at path.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Deleted reports whether an open file has lost its name. Another file under that name is an error.
func Deleted(f *os.File) (bool, error) {
	named, err := os.Stat(f.Name())
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return false, err
	} else if err != nil {
		return true, nil
	}
	open, err := f.Stat()
	if err == nil && !os.SameFile(open, named) {
		err = fmt.Errorf("%s has been replaced by another file", f.Name())
	}
	return false, err
}
