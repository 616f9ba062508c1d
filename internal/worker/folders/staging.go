package folders

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/internal/system/failpoint"
)

const (
	stagingPrefix = ".artifactd-restore-"
	parallel      = 4 // packs that are read at once
)

// A staging directory holds a download until it is whole. It lies inside
// the folder, which may be a mount point, so that a rename moves files out of it.
type staging struct {
	folder, root *os.Root
	name         string
	lock         *os.File
}

func newStaging(folder *os.Root) (*staging, error) {
	s := &staging{folder: folder, name: stagingPrefix + rand.Text()}
	err := folder.Mkdir(s.name, 0o700)
	if err != nil {
		return nil, err
	}
	s.lock, _ = lockDirectory(folder, s.name)
	if s.root, err = folder.OpenRoot(s.name); err != nil {
		return nil, errors.Join(err, s.lock.Close(), folder.Remove(s.name))
	}
	return s, nil
}

func (s *staging) remove() {
	_ = s.folder.RemoveAll(s.name) // or the next job does
	s.root.Close()
	s.lock.Close()
}

// lockDirectory opens a directory, and reports whether another process has locked it.
func lockDirectory(root *os.Root, name string) (lock *os.File, taken bool) {
	lock, err := root.Open(name)
	return lock, err == nil && errors.Is(unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// removeStaging removes what killed processes have left. A live one may belong to a container with a ledger of its own.
func removeStaging(folder *os.Root) {
	names, _ := namesIn(folder, ".")
	for _, name := range names {
		if strings.HasPrefix(name, stagingPrefix) {
			lock, taken := lockDirectory(folder, name)
			if !taken {
				_ = folder.RemoveAll(name) // it only wastes space
			}
			lock.Close()
		}
	}
}

func namesIn(root *os.Root, dir string) ([]string, error) {
	opened, err := root.Open(dir)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	return opened.Readdirnames(-1)
}

// moveIn moves a staged directory's content into the folder. It replaces nothing.
func (s *staging) moveIn(dir string) error {
	names, err := namesIn(s.root, dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		name = path.Join(dir, name)
		if err := failpoint.Hit("folder.move"); err != nil {
			return err
		}
		there, err := s.folder.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) {
			err = s.folder.Rename(path.Join(s.name, name), name)
		} else if err == nil && there.IsDir() {
			err = s.moveIn(name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// download writes some of a snapshot's nodes into an empty directory.
func (s *Sharer) download(ctx context.Context, root *os.Root, nodes tree, from *snapshot) error {
	if free, _, err := disk.Space(root.Name()); err == nil && free < nodes.bytes() {
		return fmt.Errorf("it needs %d bytes, and the disk has %d free", nodes.bytes(), free)
	}
	byPack, dirs := make([][]string, len(from.packs)), map[string]bool{}
	var others []string
	for name, n := range nodes {
		dir := path.Dir(name)
		if n.Kind == kindDir {
			dir = name
		}
		if !dirs[dir] {
			dirs[dir] = true
			if err := root.MkdirAll(dir, 0o777); err != nil {
				return err
			}
		}
		if n.Size > 0 {
			pack := from.locations[n.Digest].Pack
			byPack[pack] = append(byPack[pack], name)
		} else {
			others = append(others, name)
		}
	}
	err := bounded(ctx, s.timing.patience, func(ctx context.Context, d *deadline) error {
		group, reading := errgroup.WithContext(ctx)
		group.SetLimit(parallel)
		for pack, names := range byPack {
			if len(names) > 0 && reading.Err() == nil {
				group.Go(func() error {
					return s.readBlob(reading, d, from.packs[pack], func(content io.Reader) error { return unpack(root, content, names, from) })
				})
			}
		}
		return cmp.Or(group.Wait(), ctx.Err())
	})
	slices.Sort(others)
	for _, name := range slices.Backward(others) { // a directory's time is set after its last child is made
		if err == nil {
			err = finishNode(root, name, nodes[name])
		}
	}
	return err
}

// finishNode makes a node that has no content.
func finishNode(root *os.Root, name string, n node) error {
	switch n.Kind {
	case kindLink:
		return root.Symlink(string(n.Target), name)
	case kindDir:
		return errors.Join(root.Chmod(name, n.Mode|0o700), root.Chtimes(name, time.Time{}, time.Unix(0, n.Mtime)))
	}
	return writeFile(root, name, n, bufio.NewReader(strings.NewReader("")))
}

// unpack writes the named files of one pack. It reads no further than the last of them.
func unpack(root *os.Root, pack io.Reader, names []string, from *snapshot) error {
	offsetOf := func(name string) int64 { return from.locations[from.tree[name].Digest].Offset }
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(offsetOf(a), offsetOf(b)) })
	content, position := bufio.NewReaderSize(pack, 256<<10), int64(0)
	for i, name := range names {
		n, offset := from.tree[name], offsetOf(name)
		if offset < position { // its content is that of the file before
			if err := duplicate(root, names[i-1], name, n); err != nil {
				return err
			}
			continue
		}
		if _, err := content.Discard(int(offset - position)); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if err := writeFile(root, name, n, content); err != nil {
			return err
		}
		position = offset + n.Size
	}
	return nil
}

func duplicate(root *os.Root, from, to string, n node) error {
	original, err := root.Open(from)
	if err != nil {
		return err
	}
	defer original.Close()
	return writeFile(root, to, n, bufio.NewReaderSize(original, int(min(n.Size, 256<<10))))
}

// writeFile makes a file from the next bytes of content, and checks them.
func writeFile(root *os.Root, name string, n node, content *bufio.Reader) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	hash := sha256.New()
	for left := n.Size; left > 0 && err == nil; {
		if _, err = content.Peek(1); err == nil { // writing from the buffer spares a copy
			chunk, _ := content.Peek(int(min(left, int64(content.Buffered()))))
			hash.Write(chunk)
			_, err = file.Write(chunk)
			_, _ = content.Discard(len(chunk))
			left -= int64(len(chunk))
		}
	}
	if errors.Is(err, io.EOF) || err == nil && artifact.Digest(hash.Sum(nil)) != n.Digest {
		err = damaged(fmt.Errorf("%.200q fails its checksum", name))
	}
	if err := cmp.Or(err, file.Chmod(n.Mode|0o400), file.Close(), failpoint.Hit("folder.write")); err != nil {
		return err
	}
	return root.Chtimes(name, time.Time{}, time.Unix(0, n.Mtime))
}
