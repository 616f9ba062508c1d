// Package blobs replicates and repairs the blobs that are too large for the Raft log.
//
// A write's blobs reach a quorum before its command is proposed (replicate.go). The other
// nodes fetch them in the background (repair.go), or when a client asks first (open.go).
// In a cluster with a bucket, that holds only for the blobs that are not there.
package blobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const transfers = 4 // at once, to or from one peer

// Raft is what a Replicator needs of the replicated log.
type Raft interface {
	Members() []peer.Member
	Voters() []peer.Member
	Leader() (peer.Member, bool)
	Sync(context.Context) error
	ViewLocal(context.Context, func(storeapi.View) error) error
}

// A Bucket is the S3 tier, which a cluster may not have. See package tier for its methods.
type Bucket interface {
	Open(context.Context, storeapi.Placement) (io.ReadSeekCloser, error)
	Stream(context.Context, storeapi.Placement) (io.ReadSeekCloser, error)
	Readable(artifact.Blob) bool
	CheckConfigured() error
}

// A Replicator keeps this node's copies of blobs, and moves blobs between nodes.
type Replicator struct {
	// Bucket must be set before Start.
	Bucket
	// Fill returns once a member is up to date, and holds every blob that still exists anywhere.
	Fill peer.Call[peer.None, peer.None]
	// Fetched counts the blobs that have been fetched from peers.
	Fetched atomic.Int64

	group *tasks.Group
	net   *peer.Network
	store storeapi.Store
	raft  Raft

	scrubInterval time.Duration
	downloads     singleflight.Group
	direct        *semaphore.Weighted // see receive.go
	spooled       chan struct{}
}

// New returns a replicator that checks every blob once in scrubInterval, unless that is zero.
func New(group *tasks.Group, net *peer.Network, store storeapi.Store, raft Raft, scrubInterval time.Duration) *Replicator {
	b := &Replicator{
		group: group, net: net, store: store, raft: raft, scrubInterval: scrubInterval,
		direct: semaphore.NewWeighted(directUploads), spooled: make(chan struct{}, spooledUploads),
	}
	b.Fill = peer.NewCall(net, "fill", b.fill)
	net.Handle(http.MethodGet, "blobs/{digest}", b.serveCopy)
	net.Handle(http.MethodPut, "uploads/{upload}/{digest}", wire.JSON(b.serveUpload))
	return b
}

// Start starts the background work.
func (b *Replicator) Start() {
	b.group.Go(b.fetchInBackground)
	b.group.Go(b.scrub)
}

// Replicate stages a payload's files on a quorum of the voters, and returns who has them.
func (b *Replicator) Replicate(ctx context.Context, payload storeapi.Payload) (holders []string, err error) {
	if _, known := b.raft.Leader(); !known {
		if err := b.raft.Sync(ctx); err != nil {
			return nil, err
		}
	}
	var pushes sync.WaitGroup
	defer pushes.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	start, voters := time.Now(), b.raft.Voters()
	others := b.net.Others(voters)
	replies := make(chan peer.Reply[peer.None], len(others))
	for _, m := range others {
		pushes.Go(func() { replies <- peer.Reply[peer.None]{Member: m, Err: b.push(ctx, m, payload)} })
	}
	holders = []string{string(b.net.Self().ID)}
	needed := peer.Majority(voters) - (len(voters) - len(others))
	for range others {
		r := <-replies
		if r.Err != nil {
			if !errors.Is(err, artifact.NoSpace) { // which is the clearer cause, if there are several
				err = fmt.Errorf("copying blobs to node %s: %w", r.Name(), r.Err)
			}
			continue
		}
		holders = append(holders, string(r.ID))
		needed--
		if needed == 0 {
			// The rest are probably about to finish; any that are not fetch the files later.
			time.AfterFunc(min(time.Since(start)+peer.RetryEvery, time.Second), cancel)
		}
	}
	if needed > 0 && !errors.Is(err, artifact.NoSpace) {
		return nil, artifact.Refuse(artifact.Unavailable, "no quorum for the blobs: %v", err)
	} else if needed > 0 {
		return nil, err
	}
	return holders, nil
}

func (b *Replicator) push(ctx context.Context, to peer.Member, payload storeapi.Payload) error {
	ctx, cancel := b.net.WhileAlive(ctx, to)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	for _, blob := range payload.Files {
		group.Go(func() error {
			content, err := b.store.OpenStaged(payload.Upload, blob)
			if err != nil {
				return err
			}
			path := "uploads/" + payload.Upload.String() + "/" + blob.Digest.String()
			request, err := b.net.NewRequest(ctx, to, http.MethodPut, path, content)
			if err != nil {
				return errors.Join(err, content.Close())
			}
			request.ContentLength = blob.Size
			_, err = peer.Exchange[artifact.Blob](b.net, request)
			return err
		})
	}
	return group.Wait()
}

func (b *Replicator) serveUpload(r *http.Request) (artifact.Blob, error) {
	upload, errUpload := storeapi.ParseID(r.PathValue("upload"))
	digest, errDigest := wire.PathDigest(r, "digest")
	if err := cmp.Or(errUpload, errDigest); err != nil {
		return artifact.Blob{}, err
	}
	return b.StageBlob(upload, digest, r.Body, r.ContentLength)
}
