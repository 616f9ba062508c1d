package crashfs

import "maps"

const (
	// SectorSize is the unit that a disk writes whole or not at all.
	SectorSize = 512
	// PageSize is the unit in which a file takes space.
	PageSize = 4096
)

// A page is never changed once it is in a content, so contents can share it.
type page [PageSize]byte

// A content is the bytes of a sparse file. Whatever lies past size is zero.
type content struct {
	size  int64
	pages map[int64]*page
}

func (c *content) clone() content { return content{c.size, maps.Clone(c.pages)} }

func (c *content) readAt(data []byte, offset int64) int {
	data = data[:max(min(int64(len(data)), c.size-offset), 0)]
	clear(data)
	for at := offset; at < offset+int64(len(data)); at += PageSize - at%PageSize {
		if p := c.pages[at/PageSize]; p != nil {
			copy(data[at-offset:], p[at%PageSize:])
		}
	}
	return len(data)
}

// editPage replaces a page with a copy, which the caller may change at once.
func (c *content) editPage(index int64) *page {
	edited := new(page)
	if old := c.pages[index]; old != nil {
		*edited = *old
	}
	if c.pages == nil {
		c.pages = map[int64]*page{}
	}
	c.pages[index] = edited
	return edited
}

func (c *content) resize(size int64) {
	c.size = size
	maps.DeleteFunc(c.pages, func(index int64, _ *page) bool { return index*PageSize >= size })
	if c.pages[size/PageSize] != nil {
		clear(c.editPage(size / PageSize)[size%PageSize:])
	}
}

// A write is a change to a file that has not been synced: some sectors of one
// page, or, if page is nil, a truncation.
type write struct {
	index    int64
	page     *page // as it was after the write
	from, to int   // the bytes written, within the page
	size     int64 // of the file afterwards
}

// afterCut returns what is on the disk after a power cut, given what was synced and the writes since.
func (c *content) afterCut(unsynced []write, keepSector, keepSize func() bool) content {
	after, size := c.clone(), c.size
	before := size
	for _, w := range unsynced {
		if w.size != before && keepSize() {
			size = w.size
			if w.page == nil && w.size < before {
				after.resize(size)
			}
		}
		before = w.size
		for at := w.from / SectorSize * SectorSize; at < w.to; at += SectorSize {
			if keepSector() {
				copy(after.editPage(w.index)[at:], w.page[at:at+SectorSize])
			}
		}
	}
	after.resize(size)
	return after
}
