package compiler

import (
	"context"
	"fmt"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/compiler/internal/codegen"
	"github.com/artifactd/artifactd/compiler/internal/ir"
	"github.com/artifactd/artifactd/internal/system/memory"
	"github.com/artifactd/artifactd/kernel"
)

// A constant is a stored input, in the layout that a kernel reads.
type constant struct {
	value  ir.Value
	packed bool
}

// pack lays out and hashes each constant once, on every core, and assigns it an operand.
func (j *job) pack(ctx context.Context) error {
	type stored struct {
		data []byte
		blob artifact.Blob
	}
	all := map[constant]*stored{}
	var packedBytes int64
	for _, step := range j.steps {
		for i, input := range step.Inputs {
			c := constant{input, step.Packed[i]}
			if input.Op != kernel.Const || input.Count().Is(1) || all[c] != nil {
				continue
			}
			all[c] = &stored{data: input.Data}
			if c.packed {
				packedBytes += codegen.PackedBytes(input, j.machine)
			}
		}
	}
	if err := memory.Check(packedBytes); err != nil {
		return fmt.Errorf("laying out the weights: %w", err)
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for c, s := range all {
		group.Go(func() error {
			if c.packed {
				s.data = codegen.Pack(c.value, j.machine)
			}
			s.blob = artifact.BlobOf(s.data)
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	j.constants.places = map[artifact.Digest]artifact.Operand{}
	for _, step := range j.steps {
		for i, input := range step.Inputs {
			if s := all[constant{input, step.Packed[i]}]; s != nil {
				step.Constants[i] = j.constants.add(s.blob, s.data)
			}
		}
	}
	return nil
}

const (
	// ownBlobBytes is the size from which a constant is a blob of its own, and so is
	// stored once for all the variants and models that have it. Smaller ones share
	// blobs, since each costs a file and a mapping.
	ownBlobBytes = 256 << 10
	// sharedBlobBytes bounds such a blob, since a new worker waits for all of it to run its first layer.
	sharedBlobBytes = 1 << 20
)

// A pool gathers an entry's constants into blobs, in the order of their first use.
type pool struct {
	blobs  []artifact.Blob // a shared one is zero until finish
	data   [][]byte
	shared int // one more than the index of the blob that takes small constants now
	places map[artifact.Digest]artifact.Operand
}

func (p *pool) add(blob artifact.Blob, data []byte) artifact.Operand {
	if place, ok := p.places[blob.Digest]; ok {
		return place
	}
	place := artifact.Operand{Space: artifact.ConstantSpace, Index: len(p.blobs), Size: dim.Const(blob.Size)}
	if len(data) >= ownBlobBytes {
		p.blobs, p.data = append(p.blobs, blob), append(p.data, data)
	} else {
		if p.shared == 0 || len(p.data[p.shared-1])+len(data) > sharedBlobBytes {
			p.blobs, p.data, p.shared = append(p.blobs, artifact.Blob{}), append(p.data, nil), len(p.blobs)+1
		}
		shared := &p.data[p.shared-1]
		place.Index, place.Offset = p.shared-1, dim.Const(int64(len(*shared)))
		*shared = append(append(*shared, data...), make([]byte, -len(data)&(artifact.Alignment-1))...)
	}
	p.places[blob.Digest] = place
	return place
}

// finish adds the blobs to a build.
func (p *pool) finish(build *artifact.Build) {
	for i, data := range p.data {
		if p.blobs[i].Digest.IsZero() {
			p.blobs[i] = artifact.BlobOf(data)
		}
		build.Blobs[p.blobs[i].Digest] = data
	}
	build.Entry.Constants = p.blobs
}
