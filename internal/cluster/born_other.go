//go:build !linux

package cluster

func birthTime(string) int64 { return 0 }
