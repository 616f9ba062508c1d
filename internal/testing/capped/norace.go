//go:build !race

package capped

// Race reports whether the race detector is on.
const Race = false
