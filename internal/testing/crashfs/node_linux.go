package crashfs

import (
	"context"
	"maps"
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// A node serves the kernel's requests about one inode during one boot. The kernel
// has checked that names exist or do not, and that files and folders are not mixed up.
type node struct {
	fs.Inode
	disk  *Disk
	inode *inode // nil for the root, which outlasts boots
	boot  uint64
}

// go-fuse finds these by type assertion, and would ignore a method with a wrong signature.
var _ interface {
	fs.NodeLookuper
	fs.NodeGetattrer
	fs.NodeSetattrer
	fs.NodeStatfser
	fs.NodeCreater
	fs.NodeMkdirer
	fs.NodeLinker
	fs.NodeRenamer
	fs.NodeUnlinker
	fs.NodeRmdirer
	fs.NodeReaddirer
	fs.NodeOpener
	fs.NodeReleaser
	fs.NodeFlusher
	fs.NodeReader
	fs.NodeWriter
	fs.NodeAllocater
	fs.NodeFsyncer
} = (*node)(nil)

// Without FOPEN_KEEP_CACHE, each open empties the kernel's cache, which keeps even the bytes of a write that failed.
const openFlags = fuse.FOPEN_NOFLUSH

// A handle makes go-fuse report a file's release.
type handle struct{}

func (n *node) target() *inode {
	if n.inode == nil {
		return n.disk.model.root
	}
	return n.inode
}

// locked calls do if the disk is on.
func (n *node) locked(do func(*model, *inode) syscall.Errno) syscall.Errno {
	n.disk.mu.Lock()
	defer n.disk.mu.Unlock()
	if n.disk.off || n.inode != nil && n.boot != n.disk.boot {
		return syscall.EIO
	}
	return do(n.disk.model, n.target())
}

// op describes a change to this node or, if name is not empty, to its child.
func (n *node) op(kind, name string) Op { return Op{kind, path.Join(".", n.Path(n.Root()), name)} }

// change calls do if the hook allows it and the disk is on.
func (n *node) change(op Op, do func(*model, *inode) syscall.Errno) syscall.Errno {
	if hook := n.disk.hook.Load(); hook != nil && !(*hook)(op) {
		return syscall.EIO
	}
	return n.locked(do)
}

func describe(i *inode, out *fuse.Attr) {
	out.Ino, out.Mode, out.Nlink = i.number, i.mode, uint32(i.links)
	out.Size, out.Blksize, out.Blocks = uint64(i.content.size), PageSize, uint64(len(i.content.pages))*PageSize/512
	out.SetTimes(&i.mtime, &i.mtime, &i.ctime)
}

// child gives the kernel an inode. With another generation it is a new one to the kernel, with nothing cached.
func (n *node) child(ctx context.Context, i *inode, out *fuse.EntryOut) *fs.Inode {
	describe(i, &out.Attr)
	boot := n.disk.boot
	return n.NewInode(ctx, &node{disk: n.disk, inode: i, boot: boot}, fs.StableAttr{Mode: i.mode & syscall.S_IFMT, Ino: i.number, Gen: boot})
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (child *fs.Inode, errno syscall.Errno) {
	errno = n.locked(func(_ *model, dir *inode) syscall.Errno {
		if dir.names[name] == nil {
			return syscall.ENOENT
		}
		child = n.child(ctx, dir.names[name], out)
		return 0
	})
	return child, errno
}

func (n *node) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	return n.locked(func(_ *model, i *inode) syscall.Errno {
		describe(i, &out.Attr)
		return 0
	})
}

func (n *node) Setattr(_ context.Context, _ fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	if size, resize := in.GetSize(); resize {
		errno := n.change(n.op("truncate", ""), func(m *model, file *inode) syscall.Errno {
			m.truncate(file, int64(size))
			return 0
		})
		if errno != 0 {
			return errno
		}
	}
	return n.locked(func(_ *model, i *inode) syscall.Errno {
		if mode, set := in.GetMode(); set {
			i.mode = i.mode&syscall.S_IFMT | mode
		}
		if mtime, set := in.GetMTime(); set {
			i.mtime = mtime
		}
		i.ctime = time.Now()
		describe(i, &out.Attr)
		return 0
	})
}

func (n *node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	return n.locked(func(m *model, _ *inode) syscall.Errno {
		free := uint64(max(m.capacity-m.used, 0))
		*out = fuse.StatfsOut{Blocks: uint64(max(m.capacity, m.used)), Bfree: free, Bavail: free, Bsize: PageSize, Frsize: PageSize, NameLen: 255}
		return 0
	})
}

// addName gives a name in this folder to the inode that get returns.
func (n *node) addName(ctx context.Context, kind, name string, out *fuse.EntryOut, get func(*model) *inode) (child *fs.Inode, errno syscall.Errno) {
	errno = n.change(n.op(kind, name), func(m *model, dir *inode) syscall.Errno {
		if m.full() {
			return syscall.ENOSPC
		}
		i := get(m)
		m.setNames(entry{dir, name, i})
		child = n.child(ctx, i, out)
		return 0
	})
	return child, errno
}

func (n *node) Create(ctx context.Context, name string, _, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	child, errno := n.addName(ctx, "create", name, out, func(m *model) *inode {
		file := m.newInode(syscall.S_IFREG | mode)
		file.opens++
		return file
	})
	return child, handle{}, openFlags, errno
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.addName(ctx, "create", name, out, func(m *model) *inode { return m.newInode(syscall.S_IFDIR | mode) })
}

func (n *node) Link(ctx context.Context, target fs.InodeEmbedder, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.addName(ctx, "link", name, out, func(*model) *inode { return target.(*node).inode })
}

func (n *node) Rename(_ context.Context, name string, parent fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	if flags != 0 {
		return syscall.EINVAL
	}
	to := parent.(*node)
	return n.change(to.op("rename", newName), func(m *model, dir *inode) syscall.Errno {
		if old := to.target().names[newName]; old != nil && len(old.names) > 0 {
			return syscall.ENOTEMPTY
		}
		m.setNames(entry{to.target(), newName, dir.names[name]}, entry{dir, name, nil})
		return 0
	})
}

func (n *node) Unlink(_ context.Context, name string) syscall.Errno {
	return n.change(n.op("remove", name), func(m *model, dir *inode) syscall.Errno {
		if len(dir.names[name].names) > 0 {
			return syscall.ENOTEMPTY
		}
		m.setNames(entry{dir, name, nil})
		return 0
	})
}

func (n *node) Rmdir(ctx context.Context, name string) syscall.Errno { return n.Unlink(ctx, name) }

func (n *node) Readdir(context.Context) (fs.DirStream, syscall.Errno) {
	var entries []fuse.DirEntry
	errno := n.locked(func(_ *model, dir *inode) syscall.Errno {
		for _, name := range slices.Sorted(maps.Keys(dir.names)) {
			entries = append(entries, fuse.DirEntry{Name: name, Mode: dir.names[name].mode, Ino: dir.names[name].number})
		}
		return 0
	})
	return fs.NewListDirStream(entries), errno
}

func (n *node) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return handle{}, openFlags, n.locked(func(_ *model, file *inode) syscall.Errno {
		file.opens++
		return 0
	})
}

func (n *node) Release(context.Context, fs.FileHandle) syscall.Errno {
	return n.locked(func(m *model, file *inode) syscall.Errno {
		file.opens--
		m.freeIfUnused(file)
		return 0
	})
}

func (*node) Flush(context.Context, fs.FileHandle) syscall.Errno { return syscall.ENOSYS }

func (n *node) Read(_ context.Context, _ fs.FileHandle, data []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	errno := n.locked(func(_ *model, file *inode) syscall.Errno {
		data = data[:file.content.readAt(data, offset)]
		return 0
	})
	return fuse.ReadResultData(data), errno
}

func (n *node) Write(_ context.Context, _ fs.FileHandle, data []byte, offset int64) (written uint32, errno syscall.Errno) {
	errno = n.change(n.op("write", ""), func(m *model, file *inode) syscall.Errno {
		written = uint32(m.write(file, data, offset))
		if written == 0 {
			return syscall.ENOSPC
		}
		return 0
	})
	return written, errno
}

// Allocate only punches holes, of whole pages.
func (n *node) Allocate(_ context.Context, _ fs.FileHandle, offset, length uint64, mode uint32) syscall.Errno {
	if mode != unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE || offset%PageSize != 0 || length%PageSize != 0 {
		return syscall.EOPNOTSUPP
	}
	return n.change(n.op("write", ""), func(m *model, file *inode) syscall.Errno {
		m.punch(file, int64(offset/PageSize), int64((offset+length)/PageSize))
		return 0
	})
}

// Fsync serves fsync and fdatasync, of files and of folders.
func (n *node) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno {
	op := n.op("sync", "")
	return n.change(op, func(_ *model, i *inode) syscall.Errno {
		if !op.Matches("sync " + n.disk.ignoredSyncs) {
			i.sync()
		}
		return 0
	})
}
