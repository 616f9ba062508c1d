package precompile

import (
	"context"
	"errors"
	"fmt"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
)

// executable returns the resource that loads an entry. built may hold its blobs, or be nil.
func (d *Dispatcher) executable(entry *artifact.Entry, built map[artifact.Digest][]byte) *resource[*loaded] {
	return newResource(func(ctx context.Context) (*loaded, error) {
		defer func() { built = nil }() // from here on the blobs are mapped from the cache
		return d.load(ctx, entry, built)
	})
}

// A loaded entry is an executable with its files, which may still be arriving.
type loaded struct {
	Executable
	files *fileSet
}

func (l *loaded) Close() error {
	l.files.cancel(exec.ErrClosed) // or the executable would wait for a download
	defer l.files.close()
	return l.Executable.Close()
}

// load makes an entry ready to run. Blobs that the cache lacks come from built if they are
// there, and else from the store. Downloads that outlast it belong to the result, so
// that a call which gives up does not fail the others, or waste what has arrived.
func (d *Dispatcher) load(ctx context.Context, entry *artifact.Entry, built map[artifact.Digest][]byte) (*loaded, error) {
	refetched := map[artifact.Blob]bool{}
	for {
		files := d.files(context.WithoutCancel(ctx), entry.Blobs(), built)
		detach := context.AfterFunc(ctx, func() { files.cancel(context.Cause(ctx)) })
		executable, err := d.config.Loader(entry, files.open)
		if canceled := !detach(); canceled && err == nil {
			return nil, errors.Join(context.Cause(ctx), (&loaded{executable, files}).Close())
		}
		if err == nil {
			return &loaded{executable, files}, nil
		}
		files.close()
		damaged, ok := errors.AsType[*exec.DamagedError](err)
		if !ok || refetched[damaged.Blob] {
			return nil, err
		}
		refetched[damaged.Blob] = true
		d.cache.Remove(damaged.Blob)
	}
}

// OpenSource reads the code with the compiler: from this machine if it holds
// the code, and else from the store. The caller closes the result.
func (f *Function) OpenSource(ctx context.Context) (Source, error) {
	source, _, err := f.openSource(ctx)
	return source, err
}

func (f *Function) openSource(ctx context.Context) (_ Source, local bool, _ error) {
	if open := f.local.Load(); open != nil {
		source, err := (*open)()
		if err == nil && source.Code().Hash != f.hash {
			source.Close()
			source, err = nil, fmt.Errorf("the source of code %s has changed since it was opened", f.hash.Short())
		}
		// A long-lived process may outlast its file, and then needs the store's copy.
		if err == nil || len(f.lastState().Code.Source) == 0 || f.code.Load() == nil {
			return source, true, err
		}
	}
	source, err := f.openStoredSource(ctx)
	return source, false, err
}

func (f *Function) openStoredSource(ctx context.Context) (Source, error) {
	if f.d.config.Compiler == nil {
		return nil, errors.New("there is no compiler to read the source")
	}
	code := f.Code()
	blobs := make([]artifact.Blob, len(code.Source))
	for i, file := range code.Source {
		blobs[i] = file.Blob
	}
	files := f.d.files(ctx, blobs, nil)
	defer files.close()
	source, err := f.d.config.Compiler.Open(code, files.open)
	if errors.Is(err, artifact.ErrNotFound) {
		return nil, fmt.Errorf("the store has lost the source of code %s; load its file again: %w", f.hash.Short(), err)
	}
	return source, err
}
