package folders

import (
	"context"
	"crypto/sha256"
	"io"
	"maps"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
)

// A pack is the contents of some files, one after another. Small packs spare a worker that lacks
// few files from reading many. Large ones spare the store requests, and keep entries short.
const (
	minPackSize = 1 << 20
	packCount   = 256 // of a folder that is large enough
	// maxSmallPacks is how many small packs may pile up before they are joined.
	maxSmallPacks = 32
)

// A source is a file of the folder, as it was when it settled.
type source struct {
	name string
	record
}

// A packer lays a tree out in packs.
type packer struct {
	snapshot
	fresh map[int][]source // the contents of the packs that the head lacks, by index
}

// layOut keeps the head's packs where it can, and puts the other contents into new ones. It leaves
// out a file that neither the head nor the folder has. The new packs have no digests yet.
func layOut(t tree, head *snapshot, files map[string]record) *packer {
	local := map[artifact.Digest]source{}
	for name, r := range files {
		if r.Stamp.Kind == kindFile {
			local[r.Node.Digest] = source{name, r}
		}
	}
	p := &packer{snapshot{tree: tree{}, locations: map[artifact.Digest]location{}}, map[int][]source{}}
	packSize := max(minPackSize, t.bytes()/packCount)
	kept := p.keepPacks(t, head, local, packSize)
	open := -1 // the pack that small files go into
	for _, name := range slices.Sorted(maps.Keys(t)) {
		n := t[name]
		_, placed := p.locations[n.Digest]
		at, stored := head.locations[n.Digest]
		index, stays := kept[at.Pack]
		file, here := local[n.Digest]
		switch {
		case n.Size == 0 || placed:
		case stored && stays:
			p.locations[n.Digest] = location{index, at.Offset}
		case !here:
			continue
		case n.Size >= packSize/2:
			p.add(p.newPack(), file)
		default:
			if open < 0 || p.packs[open].Size >= packSize {
				open = p.newPack()
			}
			p.add(open, file)
		}
		p.tree[name] = n
	}
	return p
}

// keepPacks takes over the head's packs, and returns their new indexes. It passes over those that are mostly
// unused, and the small ones once there are many, provided that the folder has their contents.
func (p *packer) keepPacks(t tree, head *snapshot, local map[artifact.Digest]source, packSize int64) map[int]int {
	used, needed := make([]int64, len(head.packs)), make([]bool, len(head.packs))
	counted := map[artifact.Digest]bool{}
	for _, n := range t {
		if at, stored := head.locations[n.Digest]; stored && !counted[n.Digest] {
			_, here := local[n.Digest]
			counted[n.Digest] = true
			used[at.Pack] += n.Size
			needed[at.Pack] = needed[at.Pack] || !here
		}
	}
	isSmall := func(pack artifact.Blob) bool { return pack.Size < packSize/4 }
	small := len(head.packs) - len(slices.DeleteFunc(slices.Clone(head.packs), isSmall))
	kept := map[int]int{}
	for i, pack := range head.packs {
		wasteful := 2*used[i] < pack.Size || isSmall(pack) && small > maxSmallPacks
		if needed[i] || !wasteful {
			kept[i] = len(p.packs)
			p.packs = append(p.packs, pack)
		}
	}
	return kept
}

func (p *packer) newPack() int {
	p.packs = append(p.packs, artifact.Blob{})
	return len(p.packs) - 1
}

func (p *packer) add(pack int, file source) {
	p.locations[file.Node.Digest] = location{pack, p.packs[pack].Size}
	p.packs[pack].Size += file.Node.Size
	p.fresh[pack] = append(p.fresh[pack], file)
}

// hash gives the new packs their digests.
func (p *packer) hash(ctx context.Context, root *os.Root) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for pack, files := range p.fresh {
		if len(files) == 1 {
			p.packs[pack].Digest = files[0].Node.Digest
			continue
		}
		group.Go(func() error {
			hash := sha256.New()
			err := writePack(ctx, hash, root, files)
			p.packs[pack].Digest = artifact.Digest(hash.Sum(nil))
			return err
		})
	}
	return group.Wait()
}

func writePack(ctx context.Context, w io.Writer, root *os.Root, files []source) error {
	for _, file := range files {
		if err := copyFile(ctx, w, root, file.name, file.Stamp); err != nil {
			return err
		}
	}
	return nil
}
