// Package crashfs is a file system in memory for tests of power loss and full
// disks. It is mounted through FUSE, so it sees all that a real process does.
//
// It promises no more than POSIX does. A file's bytes and size are durable once
// the file is synced, and a name once its folder is. At a power cut each of
// these that is not durable survives or not, whatever became of the others:
//
//   - every sector of every write, so that writes are dropped, torn and reordered;
//   - every change of a file's size, so that a file may be short or end in zeros;
//   - every create, link, unlink and rename. A rename is atomic.
//
// Inode numbers, modes and times always survive, so they say nothing of a file's bytes.
package crashfs

import (
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

// DefaultCapacity is the size in bytes of a new disk.
const DefaultCapacity = 1 << 30

// An Op is a change that a program is about to make.
type Op struct {
	Kind string // create, link, rename, remove, write, truncate or sync
	Path string // below the disk's folder; of a link or a rename, the new name
}

// Matches reports whether "KIND PATH" matches a pattern of [path.Match], such as "sync raft/*.log".
func (op Op) Matches(pattern string) bool {
	matches, err := path.Match(pattern, op.Kind+" "+op.Path)
	if err != nil {
		panic(err)
	}
	return matches
}

// A Disk is one mounted file system. It is safe for concurrent use.
type Disk struct {
	Dir string

	hook       atomic.Pointer[func(Op) bool]
	dropCaches func(names []string) error // has the kernel forget these names in Dir, and all below them

	mu           sync.Mutex
	model        *model
	off          bool
	boot         uint64 // what was opened before the last boot is dead
	ignoredSyncs string
}

// Mount returns an empty disk that lasts until the test ends. It needs Linux, /dev/fuse and root.
// Without them it skips the test, or fails it if CI=true.
func Mount(t testing.TB) *Disk {
	t.Helper()
	d := &Disk{Dir: t.TempDir(), model: newModel()}
	unmount, err := d.mount()
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() {
		if err := unmount(); err != nil {
			t.Error(err)
		}
	})
	return d
}

// Before has hook called before each change. If it returns false, the change is not made and
// fails with EIO. The hook may wait, and may call [Disk.PowerOff] and [Disk.SetFree].
func (d *Disk) Before(hook func(Op) bool) { d.hook.Store(&hook) }

// IgnoreSyncs makes the syncs of paths that match a pattern succeed and do nothing, as if the program had left them out.
func (d *Disk) IgnoreSyncs(pattern string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ignoredSyncs = pattern
}

// SetFree changes the disk's size so that this many bytes are free. Overwriting takes no space.
// Below zero, the disk stays full until that much has been freed, as if another program took whatever it could.
func (d *Disk) SetFree(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.model.capacity = d.model.used + bytes/PageSize
}

// PowerOff makes every call fail with EIO until [Disk.PowerOn]. Send the disk's
// users SIGKILL first, since no program outlives its machine to see that error.
func (d *Disk) PowerOff() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.off = true
}

// PowerOn boots from what was synced and from a random part of what was not.
// The processes that used the disk must have ended.
func (d *Disk) PowerOn(odds Odds, random *rand.Rand) (loss Loss, err error) {
	err = d.reboot(func() { loss = d.model.cut(odds, random) })
	return loss, err
}

// Erase puts an empty disk in this one's place. The processes that used it must have ended.
func (d *Disk) Erase() error { return d.reboot(func() { d.model = newModel() }) }

func (d *Disk) reboot(change func()) error {
	d.mu.Lock()
	names := slices.Collect(maps.Keys(d.model.root.names))
	change()
	d.off = false
	d.boot++
	d.mu.Unlock()
	return d.dropCaches(names)
}
