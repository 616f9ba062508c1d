package isolate

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ownPath stays right when an upgrade replaces the program's file.
func ownPath() (string, error) { return "/proc/self/exe", nil }

// newShared returns a sparse file. Its size is sealed, or a child could shrink it
// and the parent would die of SIGBUS.
func newShared(size int64) (*os.File, error) {
	fd, err := unix.MemfdCreate("artifactd-tensors", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), "shared memory")
	err = f.Truncate(size)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func freePages(shared []byte) { _ = unix.Madvise(shared, unix.MADV_REMOVE) }

func residentBytes(pid int) int64 {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/statm")
	var size, resident int64
	_, _ = fmt.Sscan(string(text), &size, &resident) // a process that has gone holds nothing
	return resident * int64(os.Getpagesize())
}

// prepareToCrash makes a fault end the process at once by its signal, with no
// traceback from Go and no core file. Each step is optional, so errors are ignored.
func prepareToCrash() {
	var defaultAction [4]uint64
	const maskBytes = 8
	for _, signal := range []unix.Signal{unix.SIGSEGV, unix.SIGBUS, unix.SIGFPE, unix.SIGILL, unix.SIGABRT, unix.SIGTRAP} {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&defaultAction)), 0, maskBytes, 0, 0)
	}
	_ = unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{})
}
