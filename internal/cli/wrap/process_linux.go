package wrap

import "syscall"

// dieWithParent passes on the one signal that wrap cannot catch. Whoever kills wrap
// means to end the job, which would otherwise keep its ports and GPUs.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
