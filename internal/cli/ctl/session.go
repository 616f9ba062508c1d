// Package ctl is what artifactctl does, apart from its flags and its printing.
package ctl

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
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
	"github.com/artifactd/artifactd/internal/cli/terminal"
	"github.com/artifactd/artifactd/internal/format/bytesize"
	"github.com/artifactd/artifactd/internal/format/textfile"
	"github.com/artifactd/artifactd/internal/service/embedded"
	"github.com/artifactd/artifactd/internal/worker/cache"
	"github.com/artifactd/artifactd/internal/worker/onnxbackend"
	"github.com/artifactd/artifactd/precompile"
)

// Options say which store and cache a session uses.
type Options struct {
	Servers   []string // with none, the embedded store in Data
	Token     string
	CA        string // a PEM file of authorities to trust instead of the system's
	Data      string
	Cache     string
	CacheSize int64
}

// A Store is what the embedded store and a cluster's client have in common.
type Store interface {
	precompile.Store
	Reset(ctx context.Context, code artifact.Digest, all bool) (int, artifact.Revision, error)
	ResetEntries(ctx context.Context, filter artifact.OriginFilter, dryRun bool) (int, artifact.Revision, error)
	Entries(ctx context.Context, filter artifact.OriginFilter, limit int) ([]artifact.Record, error)
	Report(ctx context.Context, tally artifact.Tally) error
	Invalidate(ctx context.Context, inv artifact.Invalidation) (*artifact.Fallout, error)
	SetStrategy(ctx context.Context, code artifact.Digest, strategy artifact.Strategy) (artifact.Revision, error)
	List(ctx context.Context) ([]artifact.Summary, error)
	Status(ctx context.Context) (*artifact.Status, error)
	Verify(ctx context.Context) ([]artifact.Verification, error)
	Expire(ctx context.Context, age time.Duration) (int, error)
	Collect(ctx context.Context, compact bool) (artifact.Collection, error)
	Backup(ctx context.Context, w io.Writer) error
	Restore(ctx context.Context, backup io.ReaderAt, size int64) (artifact.Backup, error)
	Close() error
}

// A Session is one command's store and cache.
type Session struct {
	Store   Store // a *client.Client or an *embedded.Store
	Cache   *cache.Cache
	Printer *terminal.Printer

	tempCache string
	opts      Options
}

// Open starts a session. It does not contact a cluster yet.
func Open(opts Options, printer *terminal.Printer) (*Session, error) {
	store, err := openStore(opts)
	if err != nil {
		return nil, err
	}
	s := &Session{Store: store, Printer: printer}
	opts.Cache = cmp.Or(opts.Cache, cache.DefaultDir())
	if opts.Cache == "" {
		s.tempCache, err = os.MkdirTemp("", "artifactd-")
		opts.Cache = s.tempCache
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("no folder for the cache; set --cache: %w", err), store.Close())
	}
	s.opts, s.Cache = opts, cache.New(opts.Cache, opts.CacheSize)
	return s, nil
}

func openStore(opts Options) (Store, error) {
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
	return openEmbedded(opts.Data)
}

func openEmbedded(dir string) (Store, error) {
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
	return store, nil
}

func newClient(opts Options) (*client.Client, error) {
	token := strings.TrimSpace(strings.TrimPrefix(opts.Token, "\ufeff"))
	if strings.ContainsFunc(token, unicode.IsControl) {
		return nil, errors.New("the token in --token or ARTIFACT_TOKEN must be one line of text")
	}
	options := []client.Option{client.WithToken(token)}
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

// Close ends the session.
func (s *Session) Close() error {
	if s.tempCache != "" {
		os.RemoveAll(s.tempCache)
	}
	return s.Store.Close()
}

func (s *Session) compiler(optLevel int) *onnxbackend.Compiler {
	return onnxbackend.New(s.Cache, optLevel, s.Printer.Progress)
}

// dispatcher fills in config with the session's store, cache, compiler and printer.
func (s *Session) dispatcher(config precompile.Config) *precompile.Dispatcher {
	config.Store, config.StoreName = s.Store, strings.Join(slices.Sorted(slices.Values(s.opts.Servers)), ",")
	config.Compiler = s.compiler(compiler.DefaultOptLevel)
	config.CacheDir, config.CacheSize = s.opts.Cache, s.opts.CacheSize
	config.Log, config.Progress = s.Printer.Logger(), s.Printer.Progress
	return precompile.New(config)
}
