package cache

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// markEvery is how coarsely use is recorded, so that most reads write nothing.
	markEvery = 10 * time.Minute
	// abandonedAfter is the age at which a temporary file is assumed to be left by a dead process.
	abandonedAfter = time.Hour
)

// markUsed records a use in the file's mtime.
func markUsed(path string, lastUsed time.Time) {
	if now := time.Now(); now.Sub(lastUsed) > markEvery {
		_ = os.Chtimes(path, now, now) // a read-only cache still serves
	}
}

// readMarked returns a small file's contents, or nil, and records the use.
func readMarked(path string) []byte {
	f, err := openFile(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil {
		markUsed(path, info.ModTime())
	}
	data, _ := io.ReadAll(f)
	return data
}

// Trim deletes the least recently used files until the cache is within its
// limit. A process that has one open or mapped keeps it.
func (c *Cache) Trim() {
	// A large blob's use is recorded in its stamp, and the two go together.
	type item struct {
		path string
		size int64
		used time.Time
	}
	var items []item
	var total int64
	_ = filepath.WalkDir(c.root, func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return nil
		}
		info, err := d.Info()
		if err != nil {
			return nil
		}
		if strings.HasPrefix(d.Name(), tempPrefix) {
			if time.Since(info.ModTime()) > abandonedAfter {
				os.Remove(path)
			}
			return nil
		}
		total += info.Size()
		if last := len(items) - 1; last >= 0 && items[last].path+stampSuffix == path {
			items[last].size += info.Size()
			items[last].used = info.ModTime()
		} else {
			items = append(items, item{path, info.Size(), info.ModTime()})
		}
		return nil
	})
	slices.SortFunc(items, func(a, b item) int { return a.used.Compare(b.used) })
	for _, it := range items {
		if total <= c.limit {
			break
		}
		os.Remove(it.path + stampSuffix)
		os.Remove(it.path)
		total -= it.size
	}
}
