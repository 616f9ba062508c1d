// Package python carries the source of the Python package, for artifactctl wrap.
package python

import (
	"embed"
	"io/fs"
	"strings"
)

// The patterns name each depth, since a folder would bring its __pycache__.
//
//go:embed src/*.py src/artifactd/*.py src/artifactd/*/*.py src/artifactd/*/*/*.py
var source embed.FS

// A File is a Python module.
type File struct {
	Path    string // from a folder on PYTHONPATH
	Content []byte
}

// Files returns the package and its start-up modules, in a fixed order.
func Files() (files []File) {
	_ = fs.WalkDir(source, "src", func(path string, entry fs.DirEntry, _ error) error { // reading embedded files cannot fail
		if !entry.IsDir() {
			content, _ := source.ReadFile(path)
			files = append(files, File{strings.TrimPrefix(path, "src/"), content})
		}
		return nil
	})
	return files
}
