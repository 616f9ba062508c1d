package blobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Fetch gets this replica a good copy of a blob. Callers share one download, which outlives them.
func (b *Replicator) Fetch(ctx context.Context, blob artifact.Blob) error {
	select {
	case result := <-b.downloads.DoChan(blob.Digest.String(), func() (any, error) { return nil, b.download(blob) }):
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *Replicator) readFromPeers(blob artifact.Blob) *peerReader {
	members := b.raft.Members()
	source := &peerReader{owner: b, blob: blob, peers: b.net.Others(members), index: b.store.Index()}
	if _, isMember := peer.Find(members, b.net.Self().ID); !isMember { // so the list is outdated, and may lack those with a copy
		source.failure = errors.New("this node has yet to learn who the members are")
	}
	if leader, known := b.raft.Leader(); known { // it is the one peer that has just been heard from
		if i := slices.IndexFunc(source.peers, func(m peer.Member) bool { return m.ID == leader.ID }); i > 0 {
			source.peers[0], source.peers[i] = source.peers[i], source.peers[0]
		}
	}
	return source
}

func (b *Replicator) download(blob artifact.Blob) error {
	if err := b.store.CheckSpace(blob.Size); err != nil {
		return err
	}
	source := b.readFromPeers(blob)
	defer source.close()
	err := b.store.Repair(blob, source)
	if err == nil {
		b.Fetched.Add(1)
		b.group.Logger.Debug("fetched a blob", "blob", blob.Digest.Short(), "bytes", blob.Size)
		return nil
	}
	// The peers may be ahead, and have collected it.
	ctx, cancel := context.WithTimeout(b.group.Ctx, peer.ElectionTimeout)
	defer cancel()
	_ = b.raft.Sync(ctx)
	if _, gone := storeapi.Read(b.store, func(v storeapi.View) (artifact.Blob, error) { return v.Blob(blob.Digest) }); errors.Is(gone, artifact.ErrNotFound) {
		return gone
	}
	return fmt.Errorf("blob %s: %w", blob.Digest.Short(), err)
}

// A peerReader reads a blob from one peer after another, each from where the last broke off.
type peerReader struct {
	owner *Replicator
	blob  artifact.Blob
	index uint64
	peers []peer.Member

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
		r.offset += int64(n)
		if err != nil && r.offset < r.blob.Size {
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
		m := r.peers[0]
		r.peers = r.peers[1:]
		err := r.connect(m)
		if err == nil {
			return nil
		}
		r.close()
		if !errors.Is(err, artifact.ErrNotFound) {
			r.failure = err
		}
	}
	if r.failure != nil {
		return artifact.Refuse(artifact.Unavailable, "no reachable node has a good copy (%v)", r.failure)
	}
	return storeapi.ErrLost
}

func (r *peerReader) connect(m peer.Member) error {
	var ctx context.Context
	ctx, r.cancel = r.owner.net.WhileAlive(r.owner.group.Ctx, m)
	request, err := r.owner.net.NewRequest(ctx, m, http.MethodGet, fmt.Sprintf("blobs/%s?index=%d", r.blob.Digest, r.index), nil)
	if err != nil {
		return err
	}
	request.Header.Set("Range", fmt.Sprintf("bytes=%d-", r.offset))
	response, err := r.owner.net.Send(request) //nolint:bodyclose // close does it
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
