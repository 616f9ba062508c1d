// Package folders shares a compiler's cache folder between workers, through a store.
package folders

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

// A Store is a cluster's client or the embedded store.
type Store interface {
	Timeline(ctx context.Context, ref string, at artifact.Revision) (*artifact.State, error)
	OpenBlob(ctx context.Context, blob artifact.Blob) (io.ReadCloser, error)
	Publish(ctx context.Context, p artifact.Publication, open artifact.BlobOpener) (artifact.Revision, error)
	Invalidate(ctx context.Context, inv artifact.Invalidation) (*artifact.Fallout, error)
	Claim(ctx context.Context, claim artifact.Claim) (artifact.Lease, error)
}

// A Folder is a cache folder, and the name under which workers share it.
type Folder struct {
	Name, Dir string
	Tools     map[string]string // versions that go into the key; see [Tools]
}

// Config is what all the folders of one job have in common. Warn, Report and Log may be nil.
type Config struct {
	Store    Store
	Job      string
	Depends  []string      // names whose invalidation drops the job's snapshots
	Wait     time.Duration // for other workers' builds, in all; 0 turns leases off
	StateDir string        // where this machine records which files of each folder are shared

	Warn   func(topic, message string) // called at most once for each topic
	Report func(artifact.Tally)        // the caller passes it on to the store
	Log    *slog.Logger                // says at level Info what was restored, awaited or missed
}

// A Sharer shares the folders of one job. It is safe for concurrent use.
type Sharer struct{}

// New returns a Sharer, which must be closed.
func New(Config) *Sharer { return &Sharer{} }

// Share fills a folder from the store, and publishes what is added to it until Close. If another worker is
// building the folder, it waits first. It fails only if the folder's name or path is unusable, or ctx ends.
// Share a job's folders one after another, in the same order on every worker.
func (*Sharer) Share(context.Context, Folder) error { return errors.ErrUnsupported }

// JobStarted names the job's first process.
func (*Sharer) JobStarted(int) {}

// Close publishes what is left, and gives up the leases. Unless the job succeeded,
// it publishes only what had settled before.
func (*Sharer) Close(context.Context, bool) {}

// Tools returns the versions of the tools that a command may compile with.
func Tools(context.Context, []string) map[string]string { return nil }
