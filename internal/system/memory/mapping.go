package memory

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// HugePage is the size of a huge page.
const HugePage = 2 << 20

// A Mapping is zeroed memory outside Go's heap, where it would make the heap grow by twice its size.
type Mapping struct {
	Data  []byte
	whole []byte
}

// Map returns at least size bytes, in huge pages if that is quicker. It makes no [Check].
func Map(size int64) (Mapping, error) {
	// One fault on a huge page costs about as much as 20 on small ones.
	align := int64(1)
	if size >= HugePage/4 {
		align = HugePage
		size = (size + HugePage - 1) / HugePage * HugePage
	}
	whole, err := unix.Mmap(-1, 0, int(size+align-1), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return Mapping{}, err
	}
	data := Aligned(whole, align)[:size]
	AdviseHugePages(data)
	return Mapping{data, whole}, nil
}

// Unmap frees the memory. It does nothing for the zero Mapping.
func (m Mapping) Unmap() error {
	if m.whole == nil {
		return nil
	}
	return unix.Munmap(m.whole)
}

// Aligned returns the rest of data from its first address that is a multiple of align.
func Aligned(data []byte, align int64) []byte {
	return data[-uintptr(unsafe.Pointer(unsafe.SliceData(data)))%uintptr(align):]
}
