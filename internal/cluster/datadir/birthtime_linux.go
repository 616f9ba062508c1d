package datadir

import "golang.org/x/sys/unix"

// birthTime returns when a file was created, in Unix nanoseconds, or 0 if its file system does not say.
// No tool that copies files can set it.
func birthTime(path string) int64 {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME, &stat) != nil || stat.Mask&unix.STATX_BTIME == 0 {
		return 0
	}
	return stat.Btime.Sec*1e9 + int64(stat.Btime.Nsec)
}
