package fork

/*
#cgo LDFLAGS: -lpthread
#include <stdbool.h>

void ax_delay_forks(void);
void ax_allow_forks(void);
bool ax_add_private_fd(int fd);
void ax_remove_private_fd(int fd);
*/
import "C"

func delay()                     { C.ax_delay_forks() }
func allow()                     { C.ax_allow_forks() }
func addPrivate(fd uintptr) bool { return bool(C.ax_add_private_fd(C.int(fd))) }
func removePrivate(fd uintptr)   { C.ax_remove_private_fd(C.int(fd)) }
