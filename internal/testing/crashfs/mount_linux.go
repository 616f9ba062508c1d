package crashfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const maxTransfer = 128 << 10

func (d *Disk) mount() (unmount func() error, err error) {
	device, err := mountDevice(d.Dir)
	if err != nil {
		return nil, fmt.Errorf("the file system that simulates power loss needs /dev/fuse and root: %w", err)
	}
	unmount = func() error { return os.NewSyscallError("umount", unix.Unmount(d.Dir, unix.MNT_FORCE|unix.MNT_DETACH)) }

	// Between two boots every change comes through the kernel, which may therefore cache all that it sees.
	root, forever := &node{disk: d}, 24*time.Hour
	options := &fs.Options{EntryTimeout: &forever, AttrTimeout: &forever, MountOptions: fuse.MountOptions{
		MaxWrite: maxTransfer, DisableXAttrs: true, DisableReadDirPlus: true, DisableSplice: true, ExplicitDataCacheControl: true,
	}}
	server, err := fuse.NewServer(fs.NewNodeFS(root, options), fmt.Sprint("/dev/fd/", device), &options.MountOptions)
	if err != nil {
		return nil, errors.Join(err, unmount())
	}
	go server.Serve()
	d.dropCaches = func(names []string) error {
		for _, name := range names {
			if errno := root.NotifyEntry(name); errno != 0 && errno != unix.ENOENT {
				return fmt.Errorf("dropping %s from the kernel's cache: %w", name, errno)
			}
		}
		return nil
	}
	if err := errors.Join(disablePollAndFlush(d.Dir), d.Erase()); err != nil {
		return nil, errors.Join(err, unmount())
	}
	return unmount, nil
}

// mountDevice does not leave the mount to go-fuse, whose device the test's child
// processes would inherit. If the test were killed, they would wait on it for ever.
func mountDevice(dir string) (device int, err error) {
	device, err = unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	options := fmt.Sprintf("fd=%d,rootmode=%o,user_id=%d,group_id=%d,max_read=%d", device, unix.S_IFDIR, os.Geteuid(), os.Getegid(), maxTransfer)
	if err := unix.Mount("crashfs", dir, "fuse.crashfs", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return 0, errors.Join(err, unix.Close(device))
	}
	return device, nil
}

// disablePollAndFlush has the kernel learn that neither request is served. The Go runtime
// causes them in calls that it takes never to block, so a test that opened a file here could deadlock.
func disablePollAndFlush(dir string) error {
	fd, err := unix.Open(filepath.Join(dir, "probe"), unix.O_CREAT|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	}
	return errors.Join(err, unix.Close(fd))
}
