package precompile_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/guard"
	"github.com/artifactd/artifactd/internal/service/embedded"
	"github.com/artifactd/artifactd/precompile"
)

// A fleet is a real store and a toy compiler. Its code takes one matrix, and a
// program returns its own text, which tells the compile that made it.
type fleet struct {
	t     *testing.T
	dir   string
	store *embedded.Store
	down  atomic.Bool // workers cannot reach the store

	compiles, loaded atomic.Int32
	waiting          chan struct{} // hears when a worker waits for a lease
	libraries        [][]byte      // of every entry
	onCompile        func(context.Context) error
	onRun            func()
}

func newFleet(t *testing.T) *fleet {
	dir := t.TempDir()
	f := &fleet{t: t, dir: dir, store: must(embedded.Open(dir)), waiting: make(chan struct{}, 1)}
	t.Cleanup(func() { expect(t, f.loaded.Load(), 0) })
	return f
}

// worker returns a dispatcher with an empty cache, unless an option gives it another.
func (f *fleet) worker(options ...func(*precompile.Config)) *precompile.Dispatcher {
	config := precompile.Config{
		Store: link{f.store, &f.down}, StoreName: "fleet", CacheDir: f.t.TempDir(),
		Compiler: toy{fleet: f}, Loader: f.loadProgram,
		Progress: func(_ string, _, total int64) {
			if total == 0 {
				select {
				case f.waiting <- struct{}{}:
				default:
				}
			}
		},
	}
	for _, option := range options {
		option(&config)
	}
	d := precompile.New(config)
	f.t.Cleanup(d.Close)
	return d
}

func (f *fleet) source() toy { return toy{fleet: f, text: "source"} }

// load publishes the code as "m", with an entry for each variant.
func (f *fleet) load(depends []artifact.Edge, variants ...artifact.Variant) artifact.Revision {
	quiet := func(c *precompile.Config) { c.Progress = nil }
	return must(f.worker(quiet).Load(f.t.Context(), f.source(), precompile.LoadOptions{Name: "m", Variants: variants, Depends: depends})).Revision
}

func (f *fleet) invalidate(name string) int {
	return must(f.store.Invalidate(f.t.Context(), artifact.Invalidation{Roots: named(name)})).Count
}

func (f *fleet) open(options ...func(*precompile.Config)) *precompile.Function {
	return must(f.worker(options...).Open(f.t.Context(), "m"))
}

func (f *fleet) openLocal(options ...func(*precompile.Config)) *precompile.Function {
	open := func() (precompile.Source, error) { return f.source(), nil }
	return must(f.worker(options...).OpenLocal(f.t.Context(), f.source().Code().Hash, open))
}

func named(name string) []artifact.Edge { return []artifact.Edge{{Kind: artifact.OnName, To: name}} }

func matrix(rows, columns int64) []artifact.Tensor {
	return []artifact.Tensor{{DType: artifact.Int8, Shape: []int64{rows, columns}, Data: make([]byte, rows*columns)}}
}

func variant(rows, columns int64) artifact.Variant {
	return artifact.Variant{Inputs: matrix(rows, columns), Target: artifact.Host()}
}

// call says what served a call, as in "cached #1".
func call(ctx context.Context, f *precompile.Function, rows, columns int64, opts ...precompile.RunOptions) string {
	return describe(f.Run(ctx, matrix(rows, columns), append(opts, precompile.RunOptions{})[0]))
}

func describe(result *precompile.Result, err error) string {
	switch {
	case errors.Is(err, precompile.ErrMiss):
		return "miss"
	case err != nil:
		return "error: " + err.Error()
	case result.Origin == precompile.Interpreted:
		return "interpreted: " + result.Reason
	}
	return fmt.Sprintf("%s %s", result.Origin, result.Outputs[0].Data)
}

var runOnly = precompile.RunOptions{RunOnly: true}

// A toy is both the compiler and a source.
type toy struct {
	*fleet
	text    string
	version string
}

func (c toy) Backend() string { return "toy" + c.version }

func (c toy) Open(code artifact.Code, open func(artifact.Blob) (*os.File, error)) (precompile.Source, error) {
	text, err := readBlob(code.Source[0].Blob, open)
	c.text = string(text)
	return c, err
}

func readBlob(blob artifact.Blob, open func(artifact.Blob) (*os.File, error)) ([]byte, error) {
	f, err := open(blob)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(f)
}

func (c toy) Code() artifact.Code {
	blob := artifact.BlobOf([]byte(c.text))
	return artifact.Code{
		Hash: blob.Digest, Language: "toy", Source: []artifact.File{{Path: "main", Blob: blob}},
		Inputs: []artifact.Param{{Name: "x", DType: artifact.Int8, Axes: []artifact.Axis{{Size: -1}, {Size: -1}}}},
	}
}

func (c toy) OpenBlob(artifact.Blob) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader([]byte(c.text))), nil
}

func (c toy) Compile(ctx context.Context, v artifact.Variant) (*artifact.Build, error) {
	if c.onCompile != nil {
		if err := c.onCompile(ctx); err != nil {
			return nil, err
		}
	}
	sizes := slices.Clone(v.Inputs[0].Shape)
	for _, r := range v.Dynamic {
		sizes[r.Axis] = guard.Open
	}
	program := fmt.Append(nil, "#", c.compiles.Add(1))
	build := &artifact.Build{
		Entry: artifact.Entry{
			Format: artifact.EntryFormat, Code: c.Code().Hash, Backend: c.Backend(), Target: v.Target, Program: artifact.BlobOf(program),
			Guards: must(must(guard.New(guard.Input(0).Tensor(artifact.Int8, sizes...))).MarshalJSON()),
		},
		Blobs: map[artifact.Digest][]byte{artifact.Sum(program): program},
	}
	for _, library := range c.libraries {
		build.Entry.Libraries, build.Blobs[artifact.Sum(library)] = append(build.Entry.Libraries, artifact.BlobOf(library)), library
	}
	return build, nil
}

func (c toy) Interpret(context.Context, []artifact.Tensor, uint64) ([]artifact.Tensor, error) {
	return nil, nil
}

func (c toy) Close() error { return nil }

type toyProgram struct {
	*fleet
	text   []byte
	closed atomic.Bool
}

func (f *fleet) loadProgram(e *artifact.Entry, open func(artifact.Blob) (*os.File, error)) (precompile.Executable, error) {
	text, err := readBlob(e.Program, open)
	if err == nil {
		f.loaded.Add(1)
	}
	return &toyProgram{fleet: f, text: text}, err
}

func (p *toyProgram) Run(context.Context, *exec.Runtime, []artifact.Tensor, exec.RunOptions) (*exec.Result, error) {
	if p.onRun != nil {
		p.onRun()
	}
	if p.closed.Load() {
		return nil, errors.New("unloaded while in use")
	}
	return &exec.Result{Outputs: []artifact.Tensor{{Data: p.text}}}, nil
}

func (p *toyProgram) Close() error {
	expect(p.t, p.closed.Swap(true), false)
	p.loaded.Add(-1)
	return nil
}

// A link is a store behind a connection that can fail.
type link struct {
	precompile.Store
	down *atomic.Bool
}

func over[T any](l link, do func() (T, error)) (result T, err error) {
	if l.down.Load() {
		return result, artifact.ErrUnavailable
	}
	return do()
}

func (l link) Resolve(ctx context.Context, ref string) (artifact.Digest, error) {
	return over(l, func() (artifact.Digest, error) { return l.Store.Resolve(ctx, ref) })
}

func (l link) State(ctx context.Context, code artifact.Digest) (*artifact.State, error) {
	return over(l, func() (*artifact.State, error) { return l.Store.State(ctx, code) })
}

func (l link) OpenBlob(ctx context.Context, blob artifact.Blob) (io.ReadCloser, error) {
	return over(l, func() (io.ReadCloser, error) { return l.Store.OpenBlob(ctx, blob) })
}

func (l link) Claim(ctx context.Context, claim artifact.Claim) (artifact.Lease, error) {
	return over(l, func() (artifact.Lease, error) { return l.Store.Claim(ctx, claim) })
}

func (l link) Publish(ctx context.Context, p artifact.Publication, open artifact.BlobOpener) (artifact.Revision, error) {
	return over(l, func() (artifact.Revision, error) { return l.Store.Publish(ctx, p, open) })
}
