package memory

import "golang.org/x/sys/unix"

// AdviseHugePages is only a hint, which a system without huge pages refuses.
func AdviseHugePages(data []byte) {
	if len(data) < HugePage {
		return
	}
	data = Aligned(data, HugePage)
	_ = unix.Madvise(data[:len(data)/HugePage*HugePage], unix.MADV_HUGEPAGE)
}

// Populate takes the page faults of reading a mapping in one call. It too is only a hint.
func Populate(data []byte) { _ = unix.Madvise(data, unix.MADV_POPULATE_READ) }
