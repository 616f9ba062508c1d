package folders

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
)

// Limits of a snapshot.
const (
	maxNodes = 500_000
	maxBytes = 1 << 40
	maxPath  = 4096
	maxDepth = 64
)

type kind string

const (
	kindFile kind = "file"
	kindDir  kind = "dir"
	kindLink kind = "link"
)

// A node is a file, a directory or a symbolic link.
type node struct {
	Kind   kind            `json:"kind"`
	Mode   fs.FileMode     `json:"mode,omitzero"`
	Mtime  int64           `json:"mtime,omitzero"` // Unix nanoseconds
	Size   int64           `json:"size,omitzero"`
	Digest artifact.Digest `json:"digest,omitzero"`
	Target rawText         `json:"target,omitzero"`
}

// same compares all but the time, which some caches change at each use.
func (n node) same(other node) bool {
	n.Mtime = other.Mtime
	return n == other
}

// A tree is the content of a folder, by path. It need not list a node's parents.
type tree map[string]node

// includes reports whether t has every node of other.
func (t tree) includes(other tree) bool {
	for name, n := range other {
		if !t[name].same(n) {
			return false
		}
	}
	return true
}

// adds reports whether t has a file or a link that base lacks.
func (t tree) adds(base tree) bool {
	for name, n := range t {
		if n.Kind != kindDir && !base[name].same(n) {
			return true
		}
	}
	return false
}

func (t tree) bytes() (total int64) {
	for _, n := range t {
		total += n.Size
	}
	return total
}

// check refuses a tree that is too large, or that would reach outside its folder.
func (t tree) check() error {
	if len(t) > maxNodes {
		return fmt.Errorf("it has over %d files", maxNodes)
	}
	var total int64
	for name, n := range t {
		if err := n.check(name); err != nil {
			return err
		}
		if total += n.Size; total > maxBytes {
			return fmt.Errorf("it has over %d bytes", int64(maxBytes))
		}
		for parent := path.Dir(name); parent != "."; parent = path.Dir(parent) {
			if above, listed := t[parent]; listed && above.Kind != kindDir {
				return fmt.Errorf("%.200q is under a %s", name, above.Kind)
			} else if listed {
				break
			}
		}
	}
	return nil
}

func (n node) check(name string) error {
	switch {
	case !validPath(name):
		return fmt.Errorf("%.200q is not a path inside the folder", name)
	case slices.ContainsFunc(strings.Split(name, "/"), leftOut):
		return fmt.Errorf("%.200q has the name of a temporary file", name)
	case n.Kind != kindFile && n.Kind != kindDir && n.Kind != kindLink:
		return fmt.Errorf("%.200q is of the unknown kind %.40q", name, n.Kind)
	case n.Mode != n.Mode.Perm() || n.Size < 0 || n.Size > maxBytes || n.Kind != kindFile && n.Size != 0:
		return fmt.Errorf("%.200q has an invalid mode or size", name)
	case n.Kind == kindLink && !staysInside(name, string(n.Target)):
		return fmt.Errorf("the link %.200q leads outside the folder", name)
	}
	return nil
}

// validPath is like [fs.ValidPath], but takes names that are not UTF-8, and refuses the root.
func validPath(name string) bool {
	return name != "." && withinLimits(name) && !strings.Contains(name, "\x00") && fs.ValidPath(strings.ToValidUTF8(name, "?"))
}

func withinLimits(name string) bool {
	return len(name) <= maxPath && strings.Count(name, "/") < maxDepth
}

// staysInside reports whether a link leads to a place in the folder. It allows ".." only
// at the start of the target, since after another link it could lead anywhere.
func staysInside(link, target string) bool {
	rest := "/" + target + "/"
	for strings.HasPrefix(rest, "/../") || strings.HasPrefix(rest, "/./") {
		rest = rest[strings.Index(rest[1:], "/")+1:]
	}
	reached := path.Join(path.Dir(link), target)
	return target != "" && !path.IsAbs(target) && !strings.Contains(rest, "/../") && (reached == "." || validPath(reached))
}
