//go:build !linux

package memory

// AdviseHugePages does nothing on this system.
func AdviseHugePages([]byte) {}

// Populate does nothing on this system.
func Populate([]byte) {}
