// Package cache keeps blobs on one machine's disk, where they can be mapped.
//
// Any number of processes may share a cache, and it may be deleted at any time.
// Files are written under a temporary name and never changed in place. A large
// blob is hashed as it enters, and then only when its size, inode, mtime or
// ctime has changed. A stamp file beside the blob records those four.
package cache

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/system/disk"
)

// DefaultLimit is the size to which a cache is trimmed unless told otherwise.
const DefaultLimit = 10 << 30

const (
	// smallBlob is the size up to which hashing costs less than reading a stamp.
	smallBlob   = 16 << 10
	stampSuffix = ".stamp"
	tempPrefix  = "tmp-"
)

// A Cache is a folder of blobs and notes. It is safe for concurrent use.
type Cache struct {
	root  string
	limit int64
	boot  string
}

// New returns the cache in dir, which is made when first written to. It touches
// only one subfolder of dir, named after the format. A limit of 0 means [DefaultLimit].
func New(dir string, limit int64) *Cache {
	if limit <= 0 {
		limit = DefaultLimit
	}
	return &Cache{root: filepath.Join(dir, "cache-v1"), limit: limit, boot: bootID()}
}

// DefaultDir returns artifactd's folder in the user's cache directory, or "" if there is none.
func DefaultDir() string {
	user, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(user, "artifactd")
}

// Dir returns a folder for other files, which count towards the limit and may be trimmed.
func (c *Cache) Dir(name string) string { return filepath.Join(c.root, name) }

func (c *Cache) path(blob artifact.Blob) string {
	return filepath.Join(c.root, "blobs", blob.Digest.String())
}

// Open returns a file that holds the blob. Its error matches [fs.ErrNotExist]
// if the cache has no copy that passes its check.
func (c *Cache) Open(blob artifact.Blob) (*os.File, error) {
	f, err := openFile(c.path(blob))
	if err == nil {
		err = c.check(f, blob)
		if err == nil {
			return f, nil
		}
		f.Close()
	}
	// Whatever is wrong with this copy, a new one replaces it.
	return nil, fmt.Errorf("%w: %w", fs.ErrNotExist, err)
}

// Has reports whether there is a file for the blob, which [Cache.Open] may yet refuse.
func (c *Cache) Has(blob artifact.Blob) bool { return disk.Exists(c.path(blob)) }

func (c *Cache) check(f *os.File, blob artifact.Blob) error {
	before, err := statFile(f)
	if err != nil {
		return err
	}
	if before.Size != blob.Size {
		return mismatch(blob)
	}
	stampPath := c.path(blob) + stampSuffix
	if blob.Size > smallBlob {
		if stamp := string(readMarked(stampPath)); stamp == before.String() || stamp == before.String()+c.boot {
			return nil
		}
		// A write during the hashing now changes the mtime, however soon it comes.
		if !before.backdated() && backdate(f.Name()) == nil {
			before, _ = statFile(f)
		}
	}
	if err := copyBlob(context.Background(), io.Discard, io.NewSectionReader(f, 0, blob.Size), blob); err != nil {
		return err
	}
	if blob.Size <= smallBlob {
		markUsed(f.Name(), time.Unix(0, before.Mtime))
	} else if before.backdated() && f.Sync() == nil {
		_ = write(stampPath, []byte(before.String())) // without a stamp it is only hashed again
	}
	return nil
}

// Put stores what r holds, if that is the blob, and returns the open file.
func (c *Cache) Put(ctx context.Context, blob artifact.Blob, r io.Reader) (*os.File, error) {
	path := c.path(blob)
	f, err := create(path, blob.Size, func(f *os.File) error {
		if err := copyBlob(ctx, f, r, blob); err != nil || blob.Size <= smallBlob {
			return err
		}
		_ = backdate(f.Name()) // checked below
		if c.boot == "" {
			return f.Sync()
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("cache blob %s: %w", blob.Digest.Short(), err)
	}
	// The data may not be on the disk yet, so this stamp is valid until the next
	// boot only. That spares a cold start the wait for a sync.
	if now, err := statFile(f); err == nil && now.backdated() {
		_ = write(path+stampSuffix, []byte(now.String()+c.boot))
	}
	return f, nil
}

// Remove forgets a blob that turned out to be damaged.
func (c *Cache) Remove(blob artifact.Blob) {
	os.Remove(c.path(blob) + stampSuffix)
	os.Remove(c.path(blob))
}

// Note returns what was last set under key, or nil.
func (c *Cache) Note(key string) []byte {
	data := readMarked(c.notePath(key))
	if len(data) < sha256.Size || artifact.Digest(data[:sha256.Size]) != artifact.Sum(data[sha256.Size:]) {
		return nil
	}
	return data[sha256.Size:]
}

// SetNote keeps a small value under key, for as long as the cache has room.
func (c *Cache) SetNote(key string, value []byte) error {
	if bytes.Equal(c.Note(key), value) {
		return nil
	}
	sum := artifact.Sum(value)
	return write(c.notePath(key), append(sum[:], value...))
}

func (c *Cache) notePath(key string) string {
	return filepath.Join(c.root, "notes", artifact.Sum([]byte(key)).String())
}

// create fills a temporary file of about size bytes, gives it the name path and returns
// it, open at its start. If the cache is read-only, has no room or was just deleted,
// the file gets no name, and still serves the caller.
func create(path string, size int64, contents func(*os.File) error) (*os.File, error) {
	f, err := createIn(filepath.Dir(path), size)
	if err != nil {
		var errTemp error
		f, errTemp = disk.Scratch(os.TempDir())
		if errTemp != nil {
			return nil, err
		}
	}
	err = contents(f)
	if err == nil {
		_, err = f.Seek(0, io.SeekStart)
	}
	if err != nil || os.Rename(f.Name(), path) != nil {
		os.Remove(f.Name())
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func createIn(dir string, size int64) (*os.File, error) {
	_ = os.MkdirAll(dir, 0o777)
	f, err := os.OpenFile(filepath.Join(dir, tempPrefix+rand.Text()), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, err
	}
	// The space is taken now, since a download cannot be repeated into another file.
	if err := disk.Allocate(f, size); disk.IsFull(err) {
		return nil, errors.Join(err, f.Close(), os.Remove(f.Name()))
	}
	return f, nil
}

func write(path string, data []byte) error {
	f, err := create(path, int64(len(data)), func(f *os.File) error {
		_, err := f.Write(data)
		return err
	})
	if err != nil {
		return err
	}
	return f.Close()
}

// bootID tells this boot of the machine from others, or is "" if nothing does.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}
