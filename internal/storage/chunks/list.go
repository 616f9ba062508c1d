package chunks

import (
	"encoding/binary"
	"slices"

	"github.com/artifactd/artifactd/artifact"
)

const (
	// MaxSources bounds the blobs that one list points into, and so the files that one reader opens.
	MaxSources = 32
	// MaxEncoded bounds an encoded list.
	MaxEncoded = 8 << 20
	// SampleSize is the number of fingerprints that stand for a blob.
	SampleSize = 16

	listFormat = 1
	maxOffset  = 1 << 50 // far from an overflow
)

// A Chunk is a part of a blob.
type Chunk struct {
	Fingerprint uint64
	Size        int
	Location
}

// A Location says where the bytes of a chunk are. The zero value says that this is not known.
type Location struct {
	Source int // counts from 1 in the list's sources
	Offset int64
	Stored int // its length there, which is below the chunk's size if it is compressed
}

// Located reports whether the chunk is in one of its list's sources.
func (c Chunk) Located() bool { return c.Source != 0 }

// A List is the chunks of a blob, in order.
type List struct {
	Sources []artifact.Blob
	Chunks  []Chunk
}

// Size returns the size of the blob.
func (l *List) Size() (size int64) {
	for _, c := range l.Chunks {
		size += int64(c.Size)
	}
	return size
}

// Shared returns the size of the chunks that are located.
func (l *List) Shared() (size int64) {
	for _, c := range l.Chunks {
		if c.Located() {
			size += int64(c.Size)
		}
	}
	return size
}

// WorthSharing reports whether enough is located to make up for reading it from elsewhere.
func (l *List) WorthSharing() bool { return l.Shared() >= l.Size()/8 }

// Sample returns the lowest distinct fingerprints. Two blobs share about as much of their samples as of their chunks.
func (l *List) Sample() []uint64 {
	all := make([]uint64, len(l.Chunks))
	for i, c := range l.Chunks {
		all[i] = c.Fingerprint
	}
	slices.Sort(all)
	all = slices.Compact(all)
	return all[:min(len(all), SampleSize)]
}

// Within returns the list with every chunk located in the blob itself.
func (l *List) Within(blob artifact.Blob) *List {
	within := &List{Sources: []artifact.Blob{blob}, Chunks: slices.Clone(l.Chunks)}
	var offset int64
	for i, c := range l.Chunks {
		within.Chunks[i].Location = Location{1, offset, c.Size}
		offset += int64(c.Size)
	}
	return within
}

// Locate returns the list with each chunk located where the first of the others has it. It
// leaves one place among the sources free, for the chunks that remain.
func (l *List) Locate(others []*List, usable func(source artifact.Blob) bool) *List {
	located := &List{Chunks: make([]Chunk, len(l.Chunks))}
	wanted := map[Chunk][]int{}
	for i, c := range l.Chunks {
		c.Location = Location{}
		located.Chunks[i], wanted[c] = c, append(wanted[c], i)
	}
	for _, other := range others {
		allowed := make([]bool, len(other.Sources))
		for i, source := range other.Sources {
			allowed[i] = usable(source)
		}
		for _, c := range other.Chunks {
			key := Chunk{Fingerprint: c.Fingerprint, Size: c.Size}
			if !c.Located() || !allowed[c.Source-1] || wanted[key] == nil {
				continue
			}
			source := other.Sources[c.Source-1]
			if !slices.Contains(located.Sources, source) && len(located.Sources) < MaxSources-1 {
				located.Sources = append(located.Sources, source)
			}
			c.Source = 1 + slices.Index(located.Sources, source)
			if c.Located() {
				for _, i := range wanted[key] {
					located.Chunks[i] = c
				}
				delete(wanted, key)
			}
		}
	}
	return located
}

// Used returns how many distinct bytes of each source the list needs.
func (l *List) Used() map[artifact.Blob]int64 {
	used, counted := map[artifact.Blob]int64{}, map[Location]bool{}
	for _, c := range l.Chunks {
		if c.Located() && !counted[c.Location] {
			used[l.Sources[c.Source-1]] += int64(c.Stored)
			counted[c.Location] = true
		}
	}
	return used
}

// Encode returns the format byte, the sources after their count, and the chunks after theirs. A source is its
// digest and size. A chunk is its fingerprint and size and, if there are sources, the number of its source or 0.
// A located chunk goes on with its distance from the last one in that source, and the bytes that compression saves.
func (l *List) Encode() []byte {
	data := binary.AppendUvarint([]byte{listFormat}, uint64(len(l.Sources)))
	for _, source := range l.Sources {
		data = binary.AppendUvarint(append(data, source.Digest[:]...), uint64(source.Size))
	}
	data = binary.AppendUvarint(data, uint64(len(l.Chunks)))
	ends := make([]int64, len(l.Sources)+1)
	for _, c := range l.Chunks {
		data = binary.AppendUvarint(binary.BigEndian.AppendUint64(data, c.Fingerprint), uint64(c.Size))
		if len(l.Sources) > 0 {
			data = binary.AppendUvarint(data, uint64(c.Source))
		}
		if c.Located() {
			data = binary.AppendUvarint(binary.AppendVarint(data, c.Offset-ends[c.Source]), uint64(c.Size-c.Stored))
			ends[c.Source] = c.Offset + int64(c.Stored)
		}
	}
	return data
}

// Parse reads what [List.Encode] wrote. It refuses a list that no [Splitter] could give, or that points outside its sources.
func Parse(data []byte) (*List, error) {
	p, l := parser{data: data}, &List{}
	p.number("its format", listFormat, listFormat)
	for range p.number("the number of sources", 0, MaxSources) {
		digest := artifact.Digest(p.bytes(len(artifact.Digest{})))
		l.Sources = append(l.Sources, artifact.Blob{Digest: digest, Size: p.number("the size of a source", 1, maxOffset)})
	}
	count := p.number("the number of chunks", 1, min(MaxChunks, int64(len(p.data))/8))
	l.Chunks = make([]Chunk, count)
	ends := make([]int64, len(l.Sources)+1)
	for i := 0; i < len(l.Chunks) && p.err == nil; i++ {
		c, least := &l.Chunks[i], int64(minChunk)
		if i == len(l.Chunks)-1 {
			least = 1
		}
		c.Fingerprint = binary.BigEndian.Uint64(p.bytes(8))
		c.Size = int(p.number("the size of a chunk", least, maxChunk))
		if len(l.Sources) > 0 {
			c.Source = int(p.number("the source of a chunk", 0, int64(len(l.Sources))))
		}
		if c.Located() {
			c.Offset = ends[c.Source] + p.distance()
			c.Stored = c.Size - int(p.number("the compression of a chunk", 0, int64(c.Size)-1))
			ends[c.Source] = c.Offset + int64(c.Stored)
			p.check(c.Offset >= 0 && ends[c.Source] <= l.Sources[c.Source-1].Size, "the offset of a chunk")
		}
	}
	p.check(len(p.data) == 0, "its length")
	p.check(HasList(l.Size()), "the size of its blob")
	if p.err != nil {
		return nil, p.err
	}
	return l, nil
}

// A parser keeps its first error, and reads zeros after it.
type parser struct {
	data []byte
	err  error
}

func (p *parser) check(holds bool, what string) bool {
	if !holds && p.err == nil {
		p.err = artifact.Refuse(artifact.Invalid, "the list of chunks is malformed: %s is out of range", what)
	}
	return p.err == nil
}

func (p *parser) bytes(n int) []byte {
	if !p.check(len(p.data) >= n, "its length") {
		return make([]byte, n)
	}
	taken := p.data[:n]
	p.data = p.data[n:]
	return taken
}

func (p *parser) number(what string, least, most int64) int64 {
	value, n := binary.Uvarint(p.data)
	if !p.check(n > 0 && value >= uint64(least) && value <= uint64(most), what) {
		return 0
	}
	p.data = p.data[n:]
	return int64(value)
}

// distance reads what [binary.AppendVarint] wrote.
func (p *parser) distance() int64 {
	zigzag := p.number("the offset of a chunk", 0, 2*maxOffset)
	return zigzag>>1 ^ -(zigzag & 1)
}
