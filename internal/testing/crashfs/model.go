package crashfs

import (
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"
)

// An inode is a file or a folder, both as programs see it and as it is on the disk.
type inode struct {
	number       uint64
	mode         uint32
	mtime, ctime time.Time
	links, opens int

	content, synced content
	unsynced        []write

	names       map[string]*inode
	namesAtBoot map[string]*inode
	nameChanges []*nameChange // in this folder since it was last synced
}

func (n *inode) isDir() bool { return n.mode&syscall.S_IFMT == syscall.S_IFDIR }

func (n *inode) touch() {
	n.mtime = time.Now()
	n.ctime = n.mtime
}

// An entry gives a name in a folder to an inode, or, if that is nil, removes the name.
type entry struct {
	dir   *inode
	name  string
	inode *inode
}

func (e entry) set() {
	if e.inode == nil {
		delete(e.dir.names, e.name)
	} else {
		e.dir.names[e.name] = e.inode
	}
}

// A nameChange is one create, link, unlink or rename. It survives whole or not at all.
type nameChange struct {
	entries []entry
	synced  bool
}

// A model is a file system in memory. It is not safe for concurrent use.
type model struct {
	root           *inode
	inodes         uint64
	journal        []*nameChange // since the last boot
	used, capacity int64         // in pages
}

func newModel() *model {
	m := &model{capacity: DefaultCapacity / PageSize}
	m.root = m.newInode(syscall.S_IFDIR | 0o700)
	m.root.links = 1
	return m
}

func (m *model) newInode(mode uint32) *inode {
	m.inodes++
	n := &inode{number: m.inodes, mode: mode, names: map[string]*inode{}}
	n.touch()
	return n
}

func (m *model) full() bool { return m.used >= m.capacity }

// setNames makes one atomic change to the names.
func (m *model) setNames(entries ...entry) {
	r := &nameChange{entries: entries}
	m.journal = append(m.journal, r)
	for _, e := range entries {
		if e.inode != nil {
			e.inode.links++
			e.inode.ctime = time.Now()
		}
		if old := e.dir.names[e.name]; old != nil {
			old.links--
			old.ctime = time.Now()
			m.freeIfUnused(old)
		}
		e.set()
		e.dir.touch()
		e.dir.nameChanges = append(e.dir.nameChanges, r)
	}
}

// freeIfUnused gives a file's space back. Its bytes stay, since a power cut may bring its name back.
func (m *model) freeIfUnused(n *inode) {
	if n.links == 0 && n.opens == 0 {
		m.used -= int64(len(n.content.pages))
	}
}

// write returns how many bytes fitted on the disk.
func (m *model) write(n *inode, data []byte, offset int64) (written int) {
	for written < len(data) {
		at := offset + int64(written)
		w := write{index: at / PageSize, from: int(at % PageSize)}
		if n.content.pages[w.index] == nil {
			if m.full() {
				break
			}
			m.used++
		}
		w.page = n.content.editPage(w.index)
		count := copy(w.page[w.from:], data[written:])
		n.content.size = max(n.content.size, at+int64(count))
		w.to, w.size = w.from+count, n.content.size
		n.unsynced = append(n.unsynced, w)
		written += count
	}
	n.touch()
	return written
}

// punch frees the pages from first up to end. To a power cut it is a write of zeros.
func (m *model) punch(n *inode, first, end int64) {
	for index := first; index < end && index*PageSize < n.content.size; index++ {
		if n.content.pages[index] != nil {
			delete(n.content.pages, index)
			m.used--
			n.unsynced = append(n.unsynced, write{index: index, page: new(page), to: PageSize, size: n.content.size})
		}
	}
	n.touch()
}

func (m *model) truncate(n *inode, size int64) {
	m.used -= int64(len(n.content.pages))
	n.content.resize(size)
	m.used += int64(len(n.content.pages))
	n.unsynced = append(n.unsynced, write{size: size})
	n.touch()
}

// sync makes a file's bytes and size durable, or the names in a folder. It does nothing for the inode's own name.
func (n *inode) sync() {
	for _, r := range n.nameChanges {
		r.synced = true
	}
	n.synced, n.unsynced, n.nameChanges = n.content.clone(), nil, nil
}

// Odds are the chances, from 0 to 1, that each thing which was not synced survives a power cut.
type Odds struct{ Sectors, Sizes, Names float64 }

// RandomOdds favours the extremes, at which whole files are empty, zeroed or missing.
func RandomOdds(random *rand.Rand) Odds {
	pick := func() float64 { return []float64{0, 0, 0.5, 0.9, 1}[random.IntN(5)] }
	return Odds{pick(), pick(), pick()}
}

// A Loss counts what a power cut dropped.
type Loss struct{ Sectors, Sizes, Names int }

// cut leaves only what is on the disk after a power cut.
func (m *model) cut(odds Odds, random *rand.Rand) (loss Loss) {
	keep := func(chance float64, lost *int) func() bool {
		return func() bool {
			if random.Float64() < chance {
				return true
			}
			*lost++
			return false
		}
	}
	for _, r := range m.journal {
		for _, e := range r.entries {
			clear(e.dir.names)
			maps.Copy(e.dir.names, e.dir.namesAtBoot)
		}
	}
	keepName := keep(odds.Names, &loss.Names)
	for _, r := range m.journal {
		if r.synced || keepName() {
			for _, e := range r.entries {
				e.set()
			}
		}
	}

	m.journal, m.used = nil, 0
	seen := map[*inode]bool{}
	var visit func(*inode)
	visit = func(n *inode) {
		seen[n], n.links, n.opens = true, 1, 0
		n.content = n.synced.afterCut(n.unsynced, keep(odds.Sectors, &loss.Sectors), keep(odds.Sizes, &loss.Sizes))
		n.sync()
		m.used += int64(len(n.content.pages))
		for _, name := range slices.Sorted(maps.Keys(n.names)) {
			switch child := n.names[name]; {
			case !seen[child]:
				visit(child)
			case child.isDir(): // the second of two renames survived alone, and a folder has one name only
				delete(n.names, name)
			default:
				child.links++
			}
		}
		n.namesAtBoot = maps.Clone(n.names)
	}
	visit(m.root)
	return loss
}
