//go:build !linux

package testcluster

import "syscall"

// DieWithParent does nothing here: only Linux can tie a process to its parent.
func DieWithParent() *syscall.SysProcAttr { return nil }
