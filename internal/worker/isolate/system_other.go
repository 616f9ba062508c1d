//go:build !linux

package isolate

import (
	"errors"
	"os"
)

// Confinement lists what this system denies to a confined child.
func Confinement() []string { return nil }

func restartConfined() error { return serve() }

func ownPath() (string, error) { return os.Executable() }

// newShared returns a sparse file with no name.
func newShared(size int64) (*os.File, error) {
	f, err := os.CreateTemp("", "artifactd-tensors-*")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Remove(f.Name()), f.Truncate(size)); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func freePages([]byte)        {}
func residentBytes(int) int64 { return 0 }
func prepareToCrash()         {}
