//go:build !linux

package datadir

func birthTime(string) int64 { return 0 }
