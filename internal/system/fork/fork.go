package fork

import (
	"errors"
	"os"
	"syscall"
)

// Delay makes forks wait until do returns, so that no child inherits what do opens and closes.
func Delay(do func() error) error {
	delay()
	defer allow()
	return do()
}

// A Lock is an exclusive lock on a file. Children do not inherit it, so it may be held for long.
type Lock struct{ file *os.File }

// TryLock creates the file if need be, and locks it. It returns nil if someone else has the lock.
func TryLock(path string) (*Lock, error) {
	delay()
	defer allow()
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if err == nil && !addPrivate(file.Fd()) {
		err = syscall.ENOMEM
	}
	if err == nil {
		return &Lock{file}, nil
	}
	file.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, nil
	}
	return nil, &os.PathError{Op: "flock", Path: path, Err: err}
}

// Unlock ends the lock.
func (l *Lock) Unlock() {
	delay()
	defer allow()
	removePrivate(l.file.Fd())
	// A new child may not have closed its descriptor yet, so closing this one is not enough.
	_ = syscall.Flock(int(l.file.Fd()), syscall.LOCK_UN)
	l.file.Close()
}
