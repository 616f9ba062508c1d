package folders

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/artifactd/artifactd/artifact"
)

// errChanged means that a file was written to while it was being read.
var errChanged = errors.New("a file has changed")

// makeFolder creates a folder if it is missing, and returns its path without links.
func makeFolder(dir, stateDir string) (string, error) {
	if dir == "" || stateDir == "" {
		return "", errors.New("the path is empty")
	}
	dir, err := realDir(dir)
	if err != nil {
		return "", err
	}
	// A state folder that cannot be made is reported when it is used.
	if state, err := realDir(stateDir); err == nil && within(dir, state) {
		return "", fmt.Errorf("%s contains the cache of artifactctl itself, %s", dir, state)
	}
	return dir, nil
}

func realDir(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	missing := dir
	if target, err := os.Readlink(dir); err == nil && filepath.IsAbs(target) {
		missing = target
	} else if err == nil {
		missing = filepath.Dir(dir) + "/" + target
	}
	if err := os.MkdirAll(missing, 0o777); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

// within reports whether an absolute path is dir or lies under it.
func within(dir, name string) bool {
	return strings.HasPrefix(name+"/", strings.TrimSuffix(dir, "/")+"/")
}

// leftOut reports whether a file or a directory means something only to the processes of one machine.
func leftOut(name string) bool {
	switch path.Ext(name) {
	case ".lock", ".lck", ".pid", ".sock", ".tmp", ".temp", ".part", ".partial", ".swp", ".log":
		return true
	}
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	return slices.Contains([]string{"lock", "locks", ".ninja_lock", "tmp", "lost+found"}, name) ||
		slices.ContainsFunc([]string{"tmp.", ".tmp", ".nfs", stagingPrefix}, hasPrefix) || strings.Contains(name, ".tmp.")
}

// A stamp changes whenever a node does. That of a directory does not follow its content.
type stamp struct {
	Kind               kind
	Mode               fs.FileMode
	Inode              uint64
	Size, Mtime, Ctime int64
}

// stampOf returns the zero stamp for sockets, pipes and devices.
func stampOf(st *unix.Stat_t) stamp {
	s := stamp{Mode: fs.FileMode(st.Mode).Perm(), Inode: st.Ino, Size: st.Size, Mtime: st.Mtim.Nano(), Ctime: st.Ctim.Nano()}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		s.Kind = kindFile
	case unix.S_IFLNK:
		s.Kind = kindLink
	case unix.S_IFDIR:
		return stamp{Kind: kindDir, Mode: s.Mode}
	default:
		return stamp{}
	}
	return s
}

// A listing is what a folder holds at one time, by path.
type listing map[string]stamp

// scan lists a folder, without following links. It skips what vanishes or cannot be read.
func scan(dir string) (listing, error) {
	found := listing{}
	found.add(unix.AT_FDCWD, dir, "")
	if len(found) > maxNodes {
		return nil, fmt.Errorf("%s has over %d files", dir, maxNodes)
	}
	return found, nil
}

func (l listing) add(parent int, dir, prefix string) {
	fd, err := unix.Openat(parent, dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	opened := os.NewFile(uintptr(fd), dir)
	defer opened.Close()
	names, _ := opened.Readdirnames(-1)
	for _, name := range names {
		var st unix.Stat_t
		if len(l) > maxNodes || !withinLimits(prefix+name) || leftOut(name) || unix.Fstatat(fd, name, &st, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue
		}
		s := stampOf(&st)
		if l[prefix+name] = s; s.Kind == kindDir {
			l.add(fd, name, prefix+name+"/")
		}
	}
}

// describe reads a node. It fails for one that cannot be shared.
func describe(ctx context.Context, root *os.Root, name string, s stamp) (node, error) {
	switch s.Kind {
	case kindDir:
		info, err := root.Lstat(name)
		if err != nil {
			return node{}, errChanged
		}
		return node{Kind: kindDir, Mode: s.Mode | 0o700, Mtime: info.ModTime().UnixNano()}, nil
	case kindLink:
		target, err := root.Readlink(name)
		if err != nil {
			return node{}, errChanged
		}
		if filepath.IsAbs(target) { // the folder may be elsewhere on another worker
			parent, _ := filepath.EvalSymlinks(filepath.Dir(target))
			target, _ = filepath.Rel(filepath.Join(root.Name(), path.Dir(name)), filepath.Join(cmp.Or(parent, filepath.Dir(target)), filepath.Base(target)))
		}
		n := node{Kind: kindLink, Target: rawText(target)}
		return n, n.check(name)
	case kindFile:
		hash := sha256.New()
		err := copyFile(ctx, hash, root, name, s)
		return node{Kind: kindFile, Mode: s.Mode | 0o400, Mtime: s.Mtime, Size: s.Size, Digest: artifact.Digest(hash.Sum(nil))}, err
	}
	return node{}, errors.ErrUnsupported
}

// copyFile writes a file's content to w. It returns errChanged unless the file has the stamp throughout.
func copyFile(ctx context.Context, w io.Writer, root *os.Root, name string, s stamp) error {
	file, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0) // it may be a pipe by now
	if errors.Is(err, fs.ErrNotExist) {
		return errChanged
	} else if err != nil {
		return err
	}
	defer file.Close()
	unchanged := func() bool {
		var st unix.Stat_t
		return unix.Fstat(int(file.Fd()), &st) == nil && stampOf(&st) == s
	}
	if !unchanged() {
		return errChanged
	}
	for left := s.Size; left > 0 && err == nil; left -= 16 << 20 {
		_, err = io.CopyN(w, file, min(left, 16<<20))
		err = cmp.Or(err, ctx.Err())
	}
	if !unchanged() {
		return errChanged
	}
	return err
}
