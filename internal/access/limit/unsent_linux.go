package limit

import (
	"net"

	"golang.org/x/sys/unix"
)

// maxUnsent is what the kernel keeps for a client that is not reading. By default
// that is megabytes, and counts against the memory of the node's container.
const maxUnsent = 64 << 10

func limitUnsent(tcp *net.TCPConn) {
	if raw, err := tcp.SyscallConn(); err == nil { // these fail only on a closed connection
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent) })
	}
}
