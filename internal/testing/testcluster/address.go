package testcluster

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/gofrs/flock"
)

// FreeAddress reserves a loopback port until the test ends. It lies below the
// range that outgoing connections use, and a lock file keeps other tests off it,
// so it is still free when a stopped node comes back.
func FreeAddress(t testing.TB) string {
	t.Helper()
	dir := filepath.Join(os.TempDir(), fmt.Sprint("artifactd-test-ports-", os.Getuid()))
	err := os.MkdirAll(dir, 0o700)
	Must(t, err)
	for range 1000 {
		port := 21000 + rand.IntN(2000)
		lock := flock.New(filepath.Join(dir, strconv.Itoa(port)))
		if locked, _ := lock.TryLock(); !locked {
			continue
		}
		t.Cleanup(func() { _ = lock.Close() })
		err = tryPort(port)
		if err == nil {
			return fmt.Sprint("127.0.0.1:", port)
		}
	}
	t.Fatal("no port is free:", err)
	return ""
}

// tryPort binds a loopback port and gives it up again. No process may start meanwhile:
// until it runs its program, it would hold a copy of the socket, and so the port.
func tryPort(port int) error {
	syscall.ForkLock.RLock() // on some systems net.Listen takes it too, and so cannot be used
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	defer func() { _ = syscall.Close(socket) }()
	if err := syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
		return err
	}
	return syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port})
}
