// Package workspace opens the store and the cache that a process works with, and decides what
// a CODE means there. artifactctl and libartifactd share it.
package workspace

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/compiler"
	"github.com/artifactd/artifactd/internal/format/bytesize"
	"github.com/artifactd/artifactd/internal/format/signing"
	"github.com/artifactd/artifactd/internal/format/textfile"
	"github.com/artifactd/artifactd/internal/service/embedded"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/worker/cache"
	"github.com/artifactd/artifactd/internal/worker/onnxbackend"
	"github.com/artifactd/artifactd/precompile"
)

// Options say which store and cache a workspace uses.
type Options struct {
	Servers   []string // with none, the embedded store in Data
	Token     string
	Scope     string // OWN[,SHARED...]
	CA        string // a PEM file of authorities to trust instead of the system's
	Data      string
	Cache     string
	CacheSize int64

	SignKey     string // the file of a private key
	TrustedKeys string // a list of public keys
}

// SplitServers splits a list of servers as --server takes it.
func SplitServers(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }

// A Store is what the embedded store and a cluster's client have in common.
type Store interface {
	precompile.Store
	precompile.Watcher
	Reset(ctx context.Context, code artifact.Digest, all bool) (int, artifact.Revision, error)
	ResetEntries(ctx context.Context, filter artifact.OriginFilter, dryRun bool) (int, artifact.Revision, error)
	Entries(ctx context.Context, filter artifact.OriginFilter, limit int) ([]artifact.Record, error)
	Report(ctx context.Context, tally artifact.Tally) error
	Invalidate(ctx context.Context, inv artifact.Invalidation) (*artifact.Fallout, error)
	SetStrategy(ctx context.Context, code artifact.Digest, strategy artifact.Strategy) (artifact.Revision, error)
	History(ctx context.Context, name string) ([]artifact.Binding, error)
	Tag(ctx context.Context, code artifact.Digest, name string) (*artifact.Move, error)
	Sign(ctx context.Context, set artifact.SignatureSet) (artifact.Revision, error)
	Untag(ctx context.Context, name string) (*artifact.Fallout, error)
	Rollback(ctx context.Context, name string, from artifact.Digest) (*artifact.Move, error)
	RemoveCode(ctx context.Context, code artifact.Digest, opts artifact.RemoveOptions) (*artifact.Removal, error)
	List(ctx context.Context) ([]artifact.Summary, error)
	Status(ctx context.Context) (*artifact.Status, error)
	Space(ctx context.Context) (*artifact.SpaceReport, error)
	Quotas(ctx context.Context) ([]artifact.Quota, error)
	SetQuotas(ctx context.Context, quotas []artifact.Quota) error
	Objects(ctx context.Context, namespace, prefix, from string, limit int) (*artifact.Writes, error)
	Verify(ctx context.Context) ([]artifact.Verification, error)
	Expire(ctx context.Context, age time.Duration) (int, error)
	Collect(ctx context.Context, compact bool) (artifact.Collection, error)
	Backup(ctx context.Context, w io.Writer) error
	Restore(ctx context.Context, backup io.ReaderAt, size int64) (artifact.Backup, error)
	Close() error
}

// A Workspace is a store and this machine's cache.
type Workspace struct {
	Store Store // a *client.Client or an *embedded.Store
	Cache *cache.Cache
	Keys  signing.Keys

	tempCache string
	opts      Options
	log       *slog.Logger
	progress  func(task string, done, total int64)
}

// Open does not contact a cluster yet. log and progress are as in [precompile.Config], and may be nil.
func Open(opts Options, log *slog.Logger, progress func(task string, done, total int64)) (*Workspace, error) {
	keys, err := signing.ReadKeys(opts.SignKey, opts.TrustedKeys)
	if err != nil {
		return nil, artifact.Refuse(artifact.Invalid, "%v", err)
	}
	if _, isSet := os.LookupEnv("ARTIFACT_TRUSTED_KEYS"); isSet && !keys.Checks() && log != nil {
		log.Warn("ARTIFACT_TRUSTED_KEYS is empty, so no signature is checked")
	}
	store, err := openStore(opts)
	if err != nil {
		return nil, err
	}
	w := &Workspace{Store: store, Keys: keys, log: log, progress: progress}
	opts.Cache = cmp.Or(opts.Cache, cache.DefaultDir())
	if opts.Cache == "" {
		w.tempCache, err = os.MkdirTemp("", "artifactd-")
		opts.Cache = w.tempCache
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("no folder for the cache; set --cache: %w", err), store.Close())
	}
	w.opts, w.Cache = opts, cache.New(opts.Cache, opts.CacheSize)
	return w, nil
}

// HasTemporaryCache reports whether the user has no cache folder, so that [Workspace.Close] deletes the cache.
func (w *Workspace) HasTemporaryCache() bool { return w.tempCache != "" }

func openStore(opts Options) (Store, error) {
	scopes, err := storeapi.ParseScopes(opts.Scope)
	if err != nil {
		return nil, fmt.Errorf("--scope or ARTIFACT_SCOPE: %w", err)
	}
	if len(opts.Servers) > 0 {
		return newClient(opts)
	}
	if opts.Data == "" {
		user, err := userDataDir()
		if err != nil {
			return nil, fmt.Errorf("no folder for the embedded store; set --data or --server: %w", err)
		}
		opts.Data = filepath.Join(user, "artifactd", "store")
	}
	return openEmbedded(opts.Data, scopes)
}

func openEmbedded(dir string, scopes storeapi.Scopes) (Store, error) {
	size := uint64(embedded.DefaultSize)
	if text := os.Getenv("ARTIFACT_DATA_SIZE"); text != "" {
		var err error
		size, err = bytesize.Parse(text)
		if err != nil || size == 0 || size > math.MaxInt64/2 {
			return nil, fmt.Errorf("ARTIFACT_DATA_SIZE is a size such as 20GiB, not %q", text)
		}
	}
	store, err := embedded.Open(dir)
	if err != nil {
		return nil, err
	}
	store.SetSize(int64(size))
	store.SetScopes(scopes)
	return store, nil
}

func newClient(opts Options) (*client.Client, error) {
	token := opts.token()
	if strings.ContainsFunc(token, unicode.IsControl) {
		return nil, errors.New("the token in --token or ARTIFACT_TOKEN must be one line of text")
	}
	options := []client.Option{client.WithToken(token), client.WithScope(opts.Scope)}
	if opts.CA != "" {
		content, err := textfile.ReadFile(opts.CA)
		if err != nil {
			return nil, fmt.Errorf("--ca or ARTIFACT_CA: %w", err)
		}
		authorities := x509.NewCertPool()
		if !authorities.AppendCertsFromPEM(content) {
			return nil, fmt.Errorf("--ca or ARTIFACT_CA: %s has no PEM certificate", opts.CA)
		}
		options = append(options, client.WithAuthorities(authorities))
	}
	return client.New(opts.Servers, options...)
}

func userDataDir() (string, error) {
	if dir := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return dir, nil
	}
	if runtime.GOOS == "darwin" {
		return os.UserConfigDir()
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "share"), err
}

// Close closes the store, and deletes the cache if it was temporary.
func (w *Workspace) Close() error {
	if w.tempCache != "" {
		os.RemoveAll(w.tempCache)
	}
	return w.Store.Close()
}

// Compiler returns the ONNX compiler, which builds in the cache.
func (w *Workspace) Compiler(optLevel int) *onnxbackend.Compiler {
	return onnxbackend.New(w.Cache, optLevel, w.progress)
}

// Dispatcher fills in config with the workspace's store, cache, compiler and log.
func (w *Workspace) Dispatcher(config precompile.Config) *precompile.Dispatcher {
	config.Store, config.StoreName = w.Store, strings.Join(slices.Sorted(slices.Values(w.opts.Servers)), ",")
	if key := w.ScopeKey(); key != "" && config.StoreName != "" {
		config.StoreName += " " + key
	}
	config.Compiler = w.Compiler(compiler.DefaultOptLevel)
	config.CacheDir, config.CacheSize = w.opts.Cache, w.opts.CacheSize
	config.SignKey, config.TrustedKeys = w.Keys.Private, w.Keys.Trusted
	config.Log, config.Progress = w.log, w.progress
	return precompile.New(config)
}
