// Package tier keeps a cluster's large blobs in an S3-compatible bucket. The replicated
// state says what is there (store/bucket.go), so the bucket is never asked whether it has a blob.
//
// The protocol rests on four rules:
//
//  1. An object is in the bucket before the change that names it is proposed (upload.go).
//  2. Every upload has a key of its own, so a late deletion cannot hit a later upload.
//  3. A dropped blob leaves a tombstone. Its object is deleted only after an index that no
//     longer names it has been saved, so the newest saved index is always whole (collect.go).
//  4. An object that nothing names is deleted only after the epoch has risen. From then on the
//     store refuses its placement, and a writer that was merely slow uploads again (sweep.go).
//
// A prefix belongs to the cluster that has claimed it (claim.go, attach.go) and keeps renewing
// that claim (renew.go). Reads are in download.go and object.go, the moving of older blobs in migrate.go.
package tier

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/bucket"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/stats"
)

// pollEvery is how often the background work looks at the local state.
const pollEvery = 100 * time.Millisecond

// Config says which bucket to use. The zero value means none.
type Config struct {
	Location     bucket.Location
	Endpoint     string
	SaveInterval time.Duration
	// TakeOver is the ID of a lost cluster whose prefix this one may claim, although its members differ.
	TakeOver string
}

// Enabled reports whether there is a bucket.
func (c Config) Enabled() bool { return c.Location.Bucket != "" }

// Raft is what a Tier needs of the replicated log.
type Raft interface {
	peer.Leadership
	Members() []peer.Member
	Voters() []peer.Member
	IsLeader() bool
	Sync(context.Context) error
	RequireVersion(context.Context, storeapi.Version) error
}

// A Writer commits commands. With a bucket it uploads the files in a payload first, through [Tier.Upload].
type Writer interface {
	Write(ctx context.Context, request storeapi.ID, command raftcmd.Command, payload storeapi.Payload, result any) (artifact.Revision, error)
	Do(ctx context.Context, command raftcmd.Command, result any) error
}

// Parts are the other parts of the node.
type Parts struct {
	Group     *tasks.Group
	Net       *peer.Network
	Store     storeapi.Store
	Raft      Raft
	ClusterID func() string
	Writer    Writer
	Fetch     storeapi.Fetcher // from the peers
}

// A Tier is one node's use of the bucket. A node without --s3 has one too, which only says so.
type Tier struct {
	Parts
	config Config
	client *bucket.Client // nil without --s3

	process processID

	unattached tasks.Condition // why the node takes no writes until it holds the claim; see attach.go
	down       tasks.Condition // the failure of the last check of the bucket
	unwritable tasks.Condition // on the leader, the failure of the last renewal of the claim
	check      chan struct{}   // asks for the next check now

	seesClaimCall peer.Call[peer.None, bool]

	activity     activity
	activityCall peer.Call[peer.None, Activity]
	downloads    downloads
	uploadSlots  chan struct{}

	collecting sync.Mutex
	saved      atomic.Int64 // when this node, as the leader, last knew the saved index to be current; in Unix milliseconds
	counters   struct{ uploaded, downloaded atomic.Int64 }
}

// New returns a tier that has yet to be started.
func New(parts Parts, config Config) (_ *Tier, err error) {
	t := &Tier{Parts: parts, config: config, check: make(chan struct{}, 1), uploadSlots: make(chan struct{}, maxUploads)}
	t.process = processID(time.Now().UnixNano())
	t.seesClaimCall = peer.NewCall(parts.Net, "bucket-sees-claim", t.seesClaim)
	t.activity.uploads = map[string]struct{}{}
	t.downloads = downloads{running: map[storeapi.BucketKey]*download{}, slots: make(chan struct{}, maxRanges)}
	t.activityCall = peer.NewCall(parts.Net, "bucket-activity", func(context.Context, peer.None) (Activity, error) { return t.ownActivity(), nil })
	if config.Enabled() {
		t.client, err = bucket.New(parts.Group.Ctx, config.Location, config.Endpoint)
	}
	return t, err
}

// Start starts the background work.
func (t *Tier) Start() {
	if t.client == nil {
		t.Group.Go(t.stopOnceAttached)
		return
	}
	t.Group.Go(t.watchBucket)
	t.Group.Go(t.collectOnSchedule)
	t.Group.Go(t.migrate)
	t.Group.Go(t.endDownloads)
}

// Attached reports whether the cluster keeps its blobs in a bucket.
func (t *Tier) Attached() bool { return t.client != nil && t.Store.Bucket().Attached() }

// available fails at once while the bucket is known to be down.
func (t *Tier) available() error {
	if t.client == nil {
		return artifact.Refuse(artifact.Unavailable, "node %s was started without --s3", t.Net.Name())
	}
	return t.down.Err()
}

// noteFailure has the bucket checked if err says that it may be down. It returns err.
func (t *Tier) noteFailure(err error) error {
	if errors.Is(err, artifact.Unavailable) {
		select {
		case t.check <- struct{}{}:
		default:
		}
	}
	return err
}

// Readable reports whether this node expects to be able to serve a blob that the store has.
func (t *Tier) Readable(blob artifact.Blob) bool {
	if t.client == nil {
		return true
	}
	p := t.Store.Placement(blob.Digest)
	return !p.Exists() || p.Good() && t.available() == nil || t.Store.HasLocalCopy(blob.Digest)
}

// Vitals describes the node's use of the bucket, or returns nil if it has none.
func (t *Tier) Vitals() *stats.Bucket {
	if t.client == nil {
		return nil
	}
	v := &stats.Bucket{Up: t.available() == nil, Uploaded: t.counters.uploaded.Load(), Downloaded: t.counters.downloaded.Load()}
	v.Unplaced = t.Store.Bucket().Unplaced
	if saved := t.saved.Load(); saved != 0 {
		v.UnsavedSeconds = time.Since(time.UnixMilli(saved)).Seconds()
	}
	return v
}

// Problem returns what is wrong with the bucket, or nil.
func (t *Tier) Problem() error { return cmp.Or(t.down.Err(), t.unwritable.Err()) }

// whileLeading runs do with a context that ends when the leader changes, or the node stops.
func (t *Tier) whileLeading(do func(context.Context) error) error {
	ctx, cancel := context.WithCancel(t.Raft.LeaderContext())
	defer cancel()
	defer context.AfterFunc(t.Group.Ctx, cancel)()
	if err := do(ctx); err == nil || ctx.Err() == nil {
		return err
	}
	return ctx.Err()
}

// A warning logs a failure that is tried again and again, but only when it changes.
type warning struct{ message, last string }

func (w *warning) log(logger *slog.Logger, err error) {
	if err == nil {
		w.last = ""
	} else if err.Error() != w.last && !errors.Is(err, context.Canceled) {
		w.last = err.Error()
		logger.Warn(w.message, "reason", err)
	}
}

// keys lists all the keys under a prefix that has few.
func (t *Tier) keys(ctx context.Context, prefix string) (all []string, err error) {
	err = t.client.List(ctx, prefix, func(keys []string) error {
		all = append(all, keys...)
		return nil
	})
	slices.Sort(all)
	return all, err
}

// put stores a small object.
func (t *Tier) put(ctx context.Context, key string, content []byte) error {
	return t.client.Put(ctx, key, io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content))))
}

// read copies a whole object to w.
func (t *Tier) read(ctx context.Context, key string, w io.Writer) error {
	body, err := t.client.Get(ctx, key, 0, -1)
	if err == nil {
		defer body.Close()
		_, err = io.Copy(w, body)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", key, err)
	}
	return nil
}
