//go:build !linux || !cgo

package fork

// The library is built only for Linux, and needs cgo.

func delay()                  {}
func allow()                  {}
func addPrivate(uintptr) bool { return true }
func removePrivate(uintptr)   {}
