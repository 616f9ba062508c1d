package wrap

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/artifactd/artifactd/python"
)

// errExposed marks a folder in which another user could replace the code that the job will run.
var errExposed = errors.New("other users can write to it")

// pointPython puts the unpacked package, and so its sitecustomize, first on PYTHONPATH.
func (e environment) pointPython(dir string) {
	if dir == "" {
		return
	}
	others := slices.DeleteFunc(filepath.SplitList(os.Getenv("PYTHONPATH")), func(other string) bool { return other == dir })
	e["PYTHONPATH"] = strings.Join(append([]string{dir}, others...), string(filepath.ListSeparator))
	if !anySet("ARTIFACT_ENABLE=") {
		e["ARTIFACT_ENABLE"] = "torch,jax,triton"
	}
}

// unpackPython writes the Python package into dir, below a folder that only this user can change.
// That is in the cache, or else among the temporary files. An error is a warning, and may come with a result.
func unpackPython(cache string) (private, dir string, warning error) {
	name := fmt.Sprint("wrap-", os.Geteuid())
	if cache != "" && !strings.ContainsRune(cache, filepath.ListSeparator) { // which PYTHONPATH cannot hold
		private = filepath.Join(cache, name) // beside the blob cache, which is trimmed at any time
		dir, err := unpackInto(private)
		if err == nil {
			return private, dir, nil
		}
		if !errors.Is(err, errExposed) {
			warning = fmt.Errorf("the cache folder cannot be written, so a temporary one is used: %w", err)
		}
	}
	private = filepath.Join(os.TempDir(), "artifactd-"+name)
	dir, err := unpackInto(private)
	if err != nil {
		if private, err = os.MkdirTemp("", "artifactd-wrap-"); err == nil {
			dir, err = unpackIntoOwn(private)
		}
	}
	if err != nil {
		return "", "", fmt.Errorf("what Python compiles is not shared, since no folder can be written; set --cache: %w", err)
	}
	return private, dir, warning
}

func unpackInto(private string) (dir string, err error) {
	// Others may read it, since a job may start as root and go on as another user.
	if err := os.MkdirAll(private, 0o755); err != nil {
		return "", err
	}
	parent, err := os.Stat(filepath.Dir(private))
	if err != nil {
		return "", err
	}
	own, err := os.Lstat(private)
	if err != nil {
		return "", err
	}
	safeParent := (isMine(parent) || owner(parent) == 0) && (!isShared(parent) || parent.Mode()&fs.ModeSticky != 0)
	if !safeParent || !own.IsDir() || !isMine(own) || isShared(own) {
		return "", errExposed
	}
	return unpackIntoOwn(private)
}

func owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

func isMine(info fs.FileInfo) bool { return owner(info) == os.Geteuid() }

func isShared(info fs.FileInfo) bool { return info.Mode().Perm()&0o022 != 0 }

// unpackIntoOwn writes the files that are missing or damaged. Each appears whole, and the job starts
// only after the last, so any number of jobs may do this at once.
func unpackIntoOwn(private string) (dir string, err error) {
	files, hash := python.Files(), sha256.New()
	for _, file := range files {
		fmt.Fprintf(hash, "%s %d\n", file.Path, len(file.Content))
		hash.Write(file.Content)
	}
	dir, err = filepath.Abs(filepath.Join(private, fmt.Sprintf("python-%.8x", hash.Sum(nil))))
	if err != nil {
		return "", err
	}
	for _, file := range files {
		path := filepath.Join(dir, file.Path)
		if found, err := os.ReadFile(path); err == nil && bytes.Equal(found, file.Content) {
			continue
		}
		if err := replaceFile(path, file.Content); err != nil {
			return "", err
		}
	}
	return dir, nil
}

func replaceFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".tmp-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(content)
	if err = errors.Join(err, f.Chmod(0o644), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
