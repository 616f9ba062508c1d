package store

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
)

// This file writes the lost blobs into a backup; backup.go has the format.

// maxNamedLosses bounds the lost blobs whose users a backup names.
const maxNamedLosses = 100

// A blobEntry writes a blob to an archive. It begins at its first byte, so a blob that cannot be opened needs no padding.
type blobEntry struct {
	archive *tar.Writer
	blob    artifact.Blob
	begun   bool
	written int64
}

func (e *blobEntry) begin() error {
	if e.begun {
		return nil
	}
	e.begun = true
	return beginEntry(e.archive, blobPrefix+e.blob.Digest.String(), e.blob.Size)
}

func (e *blobEntry) Write(p []byte) (int, error) {
	if err := e.begin(); err != nil {
		return 0, err
	}
	n, err := e.archive.Write(p)
	e.written += int64(n)
	return n, err
}

func (e *blobEntry) markLost() error {
	for zeros := make([]byte, 32<<10); e.begun && e.written < e.blob.Size; {
		if _, err := e.Write(zeros[:min(int64(len(zeros)), e.blob.Size-e.written)]); err != nil {
			return err
		}
	}
	return beginEntry(e.archive, lostPrefix+e.blob.Digest.String(), 0)
}

// addLoss ends an archive with a line for each lost blob.
func (s *replica) addLoss(archive *tar.Writer, lost map[artifact.Digest]bool) error {
	named := slices.SortedFunc(maps.Keys(lost), compareDigests)
	named = named[:min(len(named), maxNamedLosses)]
	users, err := query(s, func(v *view) map[artifact.Digest][]string { return v.users(named) })
	if err != nil {
		return err
	}
	var text bytes.Buffer
	for _, digest := range named {
		fmt.Fprintf(&text, "blob %s is lost; it belongs to %s\n", digest.Short(), cmp.Or(strings.Join(users[digest], ", "), "nothing"))
	}
	if more := len(lost) - len(named); more > 0 {
		fmt.Fprintf(&text, "%d more blobs are lost\n", more)
	}
	return addEntry(archive, lossName, &text, int64(text.Len()))
}
