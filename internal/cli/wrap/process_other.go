//go:build !linux

package wrap

import "syscall"

func dieWithParent() *syscall.SysProcAttr { return nil }
