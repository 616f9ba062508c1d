//go:build !failpoints

// Package failpoint lets tests crash a process, fail an operation or remove a
// safeguard at a named place. It does nothing unless built with -tags failpoints.
package failpoint

// Hit marks a place where a test may crash the process or inject an error.
func Hit(string) error { return nil }

// Disabled reports whether a test has taken the named safeguard out.
func Disabled(string) bool { return false }
