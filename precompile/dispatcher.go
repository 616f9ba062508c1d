package precompile

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/format/signing"
	"github.com/artifactd/artifactd/internal/worker/cache"
)

// ErrNoCompiler is matched by the error of a [Source] that cannot compile on this
// machine at all. The call is then interpreted.
var ErrNoCompiler = errors.New("this machine cannot compile")

// A Store holds a fleet's entries. A cluster's client is one, and documents these
// methods. If a store also has that client's Report method, it is sent counts of
// hits and misses in the background. If it has SimilarBlobs and OpenPatched, only the
// chunks that the cache lacks are downloaded.
type Store interface {
	Resolve(ctx context.Context, ref string) (artifact.Digest, error)
	State(ctx context.Context, code artifact.Digest) (*artifact.State, error)
	Timeline(ctx context.Context, ref string, at artifact.Revision) (*artifact.State, error)
	OpenBlob(ctx context.Context, blob artifact.Blob) (io.ReadCloser, error)
	Publish(ctx context.Context, p artifact.Publication, open artifact.BlobOpener) (artifact.Revision, error)
	Claim(ctx context.Context, claim artifact.Claim) (artifact.Lease, error)
}

// A Compiler reads the codes that a store holds.
type Compiler interface {
	// Backend names the compiler's version and options, as its entries do.
	Backend() string
	// Open reads a code's source. It closes the files that open returns. It must fail
	// unless the source has the code's hash, since a store may have changed it.
	Open(code artifact.Code, open func(artifact.Blob) (*os.File, error)) (Source, error)
}

// A Source is a code that a compiler has read.
type Source interface {
	// Code describes the code and names its source files.
	Code() artifact.Code
	// OpenBlob gives the bytes of one of the code's source files.
	OpenBlob(artifact.Blob) (io.ReadCloser, error)
	// Compile builds an entry whose guards accept the variant's inputs.
	Compile(ctx context.Context, v artifact.Variant) (*artifact.Build, error)
	// Interpret computes the outputs without compiling. Calls may overlap.
	Interpret(ctx context.Context, inputs []artifact.Tensor, seed uint64) ([]artifact.Tensor, error)
	Close() error
}

// An Executable is an entry that is ready to run, such as an [*exec.Executable].
type Executable interface {
	Run(ctx context.Context, rt *exec.Runtime, inputs []artifact.Tensor, opts exec.RunOptions) (*exec.Result, error)
	Close() error
}

func loadInProcess(entry *artifact.Entry, open func(artifact.Blob) (*os.File, error)) (Executable, error) {
	return exec.Stream(entry, open)
}

// A Config describes a [Dispatcher]. Only Store is required.
type Config struct {
	Store    Store
	Runtime  *exec.Runtime // needed to run; the caller closes it
	Compiler Compiler      // with none, every call is run-only
	// Loader makes an entry ready to run. With none, it is [exec.Stream]. It may
	// call open until the executable is closed.
	Loader func(entry *artifact.Entry, open func(artifact.Blob) (*os.File, error)) (Executable, error)

	// CacheDir keeps blobs on this machine, for any number of processes. It may be
	// deleted at any time. "" means artifactd in the user's cache directory.
	CacheDir string
	// CacheSize is the bytes to which that folder is trimmed. 0 means 10 GiB.
	CacheSize int64

	// RecompileLimit is the number of jit entries past which a miss is
	// interpreted. 0 means [DefaultRecompileLimit].
	RecompileLimit int
	// Revision, if set, pins the store: names and entries are those of that
	// revision, and what a miss compiles is not published.
	Revision artifact.Revision
	// StoreName, if set, keeps the entries last seen in the cache under that name.
	// Clients of one store with different scopes need different names.
	StoreName string
	// AllowStale uses those entries when the store cannot be reached, although
	// they may have been invalidated since.
	AllowStale bool

	// SignKey, if set, signs what the dispatcher publishes.
	SignKey ed25519.PrivateKey
	// TrustedKeys, if there are any, make a miss of every name, code and entry that none of them
	// has signed. Without a SignKey, what a miss compiles is then not published.
	TrustedKeys []ed25519.PublicKey

	// Log is told of fallbacks, such as compiling alone or interpreting.
	Log *slog.Logger
	// Progress is told how far a long task has got, from any goroutine. total is 0
	// while it is unknown, and equals done at the end.
	Progress func(task string, done, total int64)
}

// A Dispatcher runs codes from a store. It is safe for concurrent use.
type Dispatcher struct {
	config    Config
	keys      signing.Keys
	cache     *cache.Cache
	host      artifact.Target
	backend   string
	clock     atomic.Uint64 // the last moment
	lastEvent atomic.Uint64 // the moment at which Watch last got an event
	tally     tally

	pinned atomic.Pointer[artifact.History] // the store's history when config.Revision was first read

	mu        sync.Mutex
	functions map[artifact.Digest]*Function
}

// New returns a dispatcher with no open function.
func New(config Config) *Dispatcher {
	config.RecompileLimit = cmp.Or(config.RecompileLimit, DefaultRecompileLimit)
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	if config.Loader == nil {
		config.Loader = loadInProcess
	}
	if config.Progress == nil {
		config.Progress = func(string, int64, int64) {}
	}
	config.CacheDir = cmp.Or(config.CacheDir, cache.DefaultDir(), os.DevNull) // an unwritable cache still works
	d := &Dispatcher{
		config: config, cache: cache.New(config.CacheDir, config.CacheSize),
		host: artifact.Host(), functions: map[artifact.Digest]*Function{},
		keys: signing.Keys{Private: config.SignKey, Trusted: config.TrustedKeys, Passed: new(signing.Passed)},
	}
	if d.keys.Checks() {
		signing.PrepareToVerify()
	}
	if config.Compiler != nil {
		d.backend = config.Compiler.Backend()
	}
	return d
}

// Open returns the function for a name or a unique prefix of a code hash, with
// every change that the store acknowledged before the call. The function stays
// with that code if the name is later pointed elsewhere.
//
// All callers get the same function for a code. Each Open needs one [Function.Close].
func (d *Dispatcher) Open(ctx context.Context, ref string) (*Function, error) {
	began := d.now()
	if d.keys.Checks() && d.config.StoreName != "" {
		go d.checkAhead(ref)
	}
	state, err := d.read(ctx, ref)
	if errors.Is(err, artifact.ErrUnavailable) {
		return d.openOffline(ref, err)
	}
	if errors.Is(err, artifact.ErrNotFound) {
		d.rememberRef(ref, artifact.Digest{})
	}
	if err != nil {
		return nil, err
	}
	f := d.acquire(state.Code.Hash)
	// An event since the read may have found no function to update.
	if !f.apply(state, began) || d.lastEvent.Load() > began {
		if err := f.hydrate(ctx); err != nil {
			f.locked(f.dropAll)
			f.Close()
			return nil, err
		}
	}
	if f.code.Load() == nil {
		f.Close()
		return nil, untrusted(cmp.Or(d.keys.CheckCode(&state.Code), ErrMiss))
	}
	d.remember(f.hash, f.lastState())
	d.rememberRef(ref, f.hash)
	return f, nil
}

// OpenLocal is like Open for a code that this machine holds and the store may
// not. open is called only when the source is needed, and each result is closed.
func (d *Dispatcher) OpenLocal(ctx context.Context, code artifact.Digest, open func() (Source, error)) (*Function, error) {
	f := d.acquire(code)
	f.local.Store(&open)
	err := f.hydrate(ctx)
	if errors.Is(err, artifact.ErrUnavailable) {
		f.goOffline(err)
		err = nil
	}
	if err == nil && f.code.Load() == nil {
		err = f.readCode(ctx)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// readCode takes the description of a code from its source, where the store has none that can be used.
func (f *Function) readCode(ctx context.Context) error {
	source, err := f.OpenSource(ctx)
	if err != nil {
		return err
	}
	defer source.Close()
	f.code.Store(new(source.Code()))
	return nil
}

// acquire returns the one function of a code, made on first use, and counts a user of it.
func (d *Dispatcher) acquire(code artifact.Digest) *Function {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.functions[code] == nil {
		d.functions[code] = newFunction(d, code)
	}
	d.functions[code].users++
	return d.functions[code]
}

func (d *Dispatcher) openFunctions() []*Function {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.functions))
}

// Close closes every function, whoever has it open, and sends the last counts of hits and misses.
func (d *Dispatcher) Close() {
	for _, f := range d.openFunctions() {
		f.release(true)
	}
	d.tally.flush()
}
