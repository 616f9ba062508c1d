package testcluster

import "syscall"

// DieWithParent makes a process end even if the test that started it is killed.
func DieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
