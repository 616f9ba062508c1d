package precompile

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/artifactd/artifactd/artifact"
)

// LoadOptions say what [Dispatcher.Load] compiles.
type LoadOptions struct {
	Name     string             // to point at the code; "" for none
	Variants []artifact.Variant // look-up tries their entries in this order
	Depends  []artifact.Edge    // for these entries, and every later one of the code
}

// A LoadResult says what [Dispatcher.Load] published, or found in the store already.
type LoadResult struct {
	Entries  []artifact.Entry
	Revision artifact.Revision // from which the store has them all
}

// Load compiles the variants of a code and publishes them as precompile entries,
// all or none. Loading the same again changes nothing.
func (d *Dispatcher) Load(ctx context.Context, source Source, opts LoadOptions) (*LoadResult, error) {
	code := source.Code()
	world, err := d.config.Store.Timeline(ctx, artifact.Digest{}.String(), 0) // no code has that hash, so it gives only the revision
	if err != nil {
		return nil, err
	}
	p := artifact.Publication{Code: code, Name: opts.Name, Began: world.Revision, Depends: opts.Depends}
	built, listed := map[artifact.Digest][]byte{}, map[artifact.Digest]bool{}
	for _, variant := range opts.Variants {
		build, err := timedCompile(ctx, source, variant)
		if err != nil {
			return nil, err
		}
		e := build.Entry
		e.Kind = artifact.Precompiled
		if _, err := parseEntry(&e, code.Hash); err != nil {
			return nil, fmt.Errorf("the compiler gave an invalid entry: %w", err)
		}
		if id := e.ID(); !listed[id] {
			p.Entries, listed[id] = append(p.Entries, e), true
		}
		p.Frame = p.Frame.Merge(artifact.FrameOf(variant))
		maps.Copy(built, build.Blobs)
	}
	d.config.Progress("publishing", 0, 0)
	revision, err := d.config.Store.Publish(ctx, d.keys.SignPublication(p), blobOpener(source, built))
	if err != nil {
		return nil, fmt.Errorf("publish %s: %w", cmp.Or(opts.Name, code.Hash.Short()), err)
	}
	d.config.Progress("publishing", 1, 1)
	return &LoadResult{p.Entries, revision}, nil
}
