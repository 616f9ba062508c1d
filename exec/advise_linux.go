package exec

import "golang.org/x/sys/unix"

// adviseHugePages is only a hint, which a system without huge pages refuses.
func adviseHugePages(data []byte) {
	if len(data) < hugePage {
		return
	}
	data = aligned(data, hugePage)
	_ = unix.Madvise(data[:len(data)/hugePage*hugePage], unix.MADV_HUGEPAGE)
}

// populate takes the page faults of reading data in one call. It too is only a hint.
func populate(data []byte) { _ = unix.Madvise(data, unix.MADV_POPULATE_READ) }
