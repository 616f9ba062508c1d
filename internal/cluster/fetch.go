package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storeapi"
)

// fetch gets this replica a good copy of a blob. Callers share one download, which outlives them.
func (c *Cluster) fetch(ctx context.Context, blob artifact.Blob) error {
	select {
	case result := <-c.fetches.DoChan(blob.Digest.String(), func() (any, error) { return nil, c.download(blob) }):
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Cluster) readFromPeers(blob artifact.Blob) *peerReader {
	members := c.members()
	source := &peerReader{cluster: c, blob: blob, peers: c.others(members), index: c.store.Index()}
	if _, isMember := find(members, c.self().ID); !isMember { // so the list is outdated, and may lack those with a copy
		source.failure = errors.New("this node has yet to learn who the members are")
	}
	if leader, known := c.leader(); known { // it is the one peer that has just been heard from
		if i := slices.IndexFunc(source.peers, func(m member) bool { return m.ID == leader.ID }); i > 0 {
			source.peers[0], source.peers[i] = source.peers[i], source.peers[0]
		}
	}
	return source
}

func (c *Cluster) download(blob artifact.Blob) error {
	if err := c.store.Room(blob.Size); err != nil {
		return err
	}
	source := c.readFromPeers(blob)
	defer source.close()
	err := c.store.Mend(blob, source)
	if err == nil {
		c.counts.fetches.Add(1)
		c.logger.Debug("fetched a blob", "blob", blob.Digest.Short(), "bytes", blob.Size)
		return nil
	}
	// The peers may be ahead, and have collected it.
	ctx, cancel := context.WithTimeout(c.ctx, electionTimeout)
	defer cancel()
	_ = c.Sync(ctx)
	if _, gone := storeapi.Read(c.store, func(v storeapi.View) (artifact.Blob, error) { return v.Blob(blob.Digest) }); errors.Is(gone, artifact.ErrNotFound) {
		return gone
	}
	return fmt.Errorf("blob %s: %w", blob.Digest.Short(), err)
}

// A peerReader reads a blob from one peer after another, each from where the last broke off.
type peerReader struct {
	cluster *Cluster
	blob    artifact.Blob
	index   uint64
	peers   []member

	offset  int64
	body    io.ReadCloser
	cancel  context.CancelFunc
	failure error // of a peer that may have a copy
}

func (r *peerReader) Read(p []byte) (int, error) {
	for r.offset < r.blob.Size {
		if r.body == nil {
			if err := r.next(); err != nil {
				return 0, err
			}
		}
		n, err := r.body.Read(p)
		if r.offset += int64(n); err != nil && r.offset < r.blob.Size {
			r.failure = err
			r.close()
		}
		if n > 0 {
			return n, nil
		}
	}
	return 0, io.EOF
}

func (r *peerReader) next() error {
	for len(r.peers) > 0 {
		peer := r.peers[0]
		r.peers = r.peers[1:]
		err := r.connect(peer)
		if err == nil {
			return nil
		}
		if r.close(); !errors.Is(err, artifact.ErrNotFound) {
			r.failure = err
		}
	}
	if r.failure != nil {
		return artifact.Refuse(artifact.Unavailable, "no reachable node has a good copy (%v)", r.failure)
	}
	return errLost
}

func (r *peerReader) connect(peer member) error {
	var ctx context.Context
	ctx, r.cancel = r.cluster.whileAlive(r.cluster.ctx, peer)
	request, err := r.cluster.newRequest(ctx, peer, http.MethodGet, fmt.Sprintf("blobs/%s?index=%d", r.blob.Digest, r.index), nil)
	if err != nil {
		return err
	}
	request.Header.Set("Range", fmt.Sprintf("bytes=%d-", r.offset))
	response, err := r.cluster.send(request) //nolint:bodyclose // close does it
	if err == nil {
		r.body = response.Body
	}
	return err
}

func (r *peerReader) close() {
	if r.body != nil {
		_ = r.body.Close()
	}
	if r.cancel != nil {
		r.cancel()
	}
	r.body, r.cancel = nil, nil
}

// fillBlobs fetches, in the background, whatever this replica lacks.
func (c *Cluster) fillBlobs() {
	for wait := time.Second; ; {
		for c.store.Room(1) != nil && pause(c.ctx, spaceCheckEvery) {
			wait = time.Second
		}
		blobs, more, err := c.store.Lacking()
		var retry <-chan time.Time
		if failures := c.fetchAll(c.ctx, blobs); err != nil || len(failures) > 0 {
			if wait >= 8*time.Second && c.ctx.Err() == nil {
				c.logger.Warn("some blobs cannot be fetched", "count", len(failures), "error", append(failures, err)[0])
			}
			retry, wait = time.After(wait), min(2*wait, time.Minute)
		} else {
			wait = time.Second
		}
		select {
		case <-more:
		case <-retry:
		case <-c.ctx.Done():
		}
		if !pause(c.ctx, retryEvery) {
			return
		}
	}
}

func (c *Cluster) fetchAll(ctx context.Context, blobs []artifact.Blob) (failures []error) {
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(transfers)
	for _, blob := range blobs {
		group.Go(func() error {
			err := ctx.Err()
			if err == nil && !c.store.HasCopy(blob.Digest) {
				err = c.fetch(ctx, blob)
			}
			if err != nil && !errors.Is(err, artifact.ErrNotFound) {
				mu.Lock()
				defer mu.Unlock()
				failures = append(failures, err)
			}
			return nil
		})
	}
	_ = group.Wait()
	return failures
}

// fill returns once this replica is up to date and holds every blob that still exists anywhere.
func (c *Cluster) fill(ctx context.Context, _ nothing) (nothing, error) {
	if err := c.fetchLacking(ctx); err != nil {
		return nothing{}, err
	}
	return nothing{}, c.store.Flush()
}

func (c *Cluster) fetchLacking(ctx context.Context) error {
	if err := c.Sync(ctx); err != nil {
		return err
	}
	blobs, _, err := c.store.Lacking()
	if err != nil {
		return err
	}
	failures := slices.DeleteFunc(c.fetchAll(ctx, blobs), func(err error) bool { return errors.Is(err, errLost) })
	if len(failures) > 0 {
		return fmt.Errorf("node %s lacks %d blobs: %w", c.ID(), len(failures), failures[0])
	}
	return nil
}
