package isolate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Buffer is memory for the tensors of one call. The call's child maps it, so inputs
// that lie in it are not copied. It must not serve a second call, which the first child might see.
type Buffer struct {
	file   *os.File
	memory allocator
}

// NewBuffer returns a buffer of size bytes. Its pages exist once they are touched.
func NewBuffer(size int64) (*Buffer, error) {
	file, err := newShared(size)
	if err != nil {
		return nil, fmt.Errorf("make memory for a call: %w", err)
	}
	shared, err := mapShared(int(file.Fd()), size)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("map memory for a call: %w", err), file.Close())
	}
	return &Buffer{file, allocator{shared: shared}}, nil
}

// Allocate returns the next size bytes.
func (b *Buffer) Allocate(size int64) ([]byte, error) {
	data, _, err := b.memory.allocate(size)
	return data, err
}

// Close frees the memory. Nothing may use it afterwards.
func (b *Buffer) Close() error {
	freePages(b.memory.shared) // even if a kernel has kept a mapping
	return errors.Join(unix.Munmap(b.memory.shared), b.file.Close())
}

type bufferKey struct{}

// WithBuffer returns a context in which [Executable.Run] shares b, which may be nil.
func WithBuffer(ctx context.Context, b *Buffer) context.Context {
	return context.WithValue(ctx, bufferKey{}, b)
}

func bufferIn(ctx context.Context) *Buffer {
	b, _ := ctx.Value(bufferKey{}).(*Buffer)
	return b
}

// offsetOf returns where data lies in b, if it does.
func (b *Buffer) offsetOf(data []byte) (offset int64, inside bool) {
	if b == nil || len(data) == 0 {
		return 0, false
	}
	offset = int64(uintptr(unsafe.Pointer(&data[0])) - uintptr(unsafe.Pointer(&b.memory.shared[0])))
	return offset, offset >= 0 && offset < b.memory.used
}

// newSocketPair returns the two ends of the connection that carries the descriptors of buffers.
func newSocketPair() (parent, child *os.File, err error) {
	// Not every system has SOCK_CLOEXEC. The lock keeps another child from inheriting them meanwhile.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	return os.NewFile(uintptr(fds[0]), "buffers"), os.NewFile(uintptr(fds[1]), "buffers"), nil
}

// send passes the buffer to a child. It does not wait, since the child has taken all earlier ones.
func (b *Buffer) send(socket *os.File) error {
	return unix.Sendmsg(int(socket.Fd()), []byte{0}, unix.UnixRights(int(b.file.Fd())), nil, unix.MSG_DONTWAIT)
}

// receiveBuffer maps the start of the buffer that the parent has sent.
func receiveBuffer(size int64) ([]byte, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(buffersFD, make([]byte, 1), control, unix.MSG_DONTWAIT)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) != 1 {
		return nil, errors.Join(errors.New("no descriptor arrived"), err)
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) != 1 {
		return nil, errors.Join(errors.New("no descriptor arrived"), err)
	}
	defer unix.Close(fds[0])
	return mapShared(fds[0], size)
}
