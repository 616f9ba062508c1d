package cache

import (
	"encoding/json"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/artifactd/artifactd/artifact"
)

// A sourceNote says that files with these identities have this code hash.
type sourceNote struct {
	Hash  artifact.Digest
	Files map[string]identity
}

// CodeHash returns the hash of the code whose main file is at path. It calls
// read, which parses and hashes the files, only if one has changed since an
// earlier call with the same salt. The salt names the way of hashing.
func (c *Cache) CodeHash(path, salt string, read func() (artifact.Code, error)) (artifact.Digest, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return artifact.Digest{}, err
	}
	key := "source\x00" + salt + "\x00" + absolute
	// Not cleaned: after a symbolic link, ".." leads elsewhere than it seems to.
	folder, main := filepath.Split(path)

	var note sourceNote
	if json.Unmarshal(c.Note(key), &note) == nil && note.matches(folder) {
		return note.Hash, nil
	}
	began := time.Now()
	before, _ := statPath(path, unix.Stat)
	code, err := read()
	if err != nil {
		return artifact.Digest{}, err
	}
	note = sourceNote{Hash: code.Hash, Files: map[string]identity{}}
	names := []string{main}
	for _, file := range code.Source[min(1, len(code.Source)):] {
		names = append(names, filepath.FromSlash(file.Path))
	}
	for _, name := range names {
		id, err := statPath(folder+name, unix.Stat)
		if err != nil || !id.settledBy(began) || !linksSettled(folder, name, began) {
			return code.Hash, nil
		}
		note.Files[name] = id
	}
	if data, err := json.Marshal(note); err == nil && note.Files[main] == before {
		_ = c.SetNote(key, data) // without the note, the next call reads again
	}
	return code.Hash, nil
}

func (n *sourceNote) matches(folder string) bool {
	for name, want := range n.Files {
		if id, err := statPath(folder+name, unix.Stat); err != nil || id != want {
			return false
		}
	}
	return len(n.Files) > 0
}

// linksSettled reports whether no part of the path name has changed since a time.
func linksSettled(folder, name string, since time.Time) bool {
	for ; name != "." && name != string(filepath.Separator); name = filepath.Dir(name) {
		if id, err := statPath(folder+name, unix.Lstat); err != nil || !id.settledBy(since) {
			return false
		}
	}
	return true
}
