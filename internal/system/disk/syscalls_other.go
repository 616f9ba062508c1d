//go:build !linux

package disk

import (
	"errors"
	"os"
)

// PunchHole is supported only on Linux.
func PunchHole(*os.File, int64, int64) error { return errors.ErrUnsupported }

// Allocate is supported only on Linux.
func Allocate(*os.File, int64) error { return errors.ErrUnsupported }

// SyncData makes a file's content durable.
func SyncData(f *os.File) error { return f.Sync() }
