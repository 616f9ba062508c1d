//go:build !linux

package exec

func adviseHugePages([]byte) {}

func populate([]byte) {}
