package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const transfers = 4 // at once, to or from one peer

// errLost is matched when every member has answered, and none has a good copy of a blob.
var errLost = errors.New("no node has a good copy")

// replicate stages a payload's files on a quorum of the voters, and returns who has them.
func (c *Cluster) replicate(ctx context.Context, payload storeapi.Payload) (holders []string, err error) {
	if len(payload.Files) == 0 {
		return nil, nil
	}
	if _, known := c.leader(); !known {
		if err := c.Sync(ctx); err != nil {
			return nil, err
		}
	}
	var pushes sync.WaitGroup
	defer pushes.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	start, voters := time.Now(), c.voters()
	others := c.others(voters)
	replies := make(chan reply[nothing], len(others))
	for _, m := range others {
		pushes.Go(func() { replies <- reply[nothing]{member: m, err: c.push(ctx, m, payload)} })
	}
	holders = []string{string(c.self().ID)}
	needed := majority(voters) - (len(voters) - len(others))
	for range others {
		r := <-replies
		if r.err != nil {
			if !errors.Is(err, artifact.NoSpace) { // which is the clearer cause, if there are several
				err = fmt.Errorf("copying blobs to node %s: %w", r.name(), r.err)
			}
			continue
		}
		holders = append(holders, string(r.ID))
		if needed--; needed == 0 {
			// The rest are probably about to finish; any that are not fetch the files later.
			time.AfterFunc(min(time.Since(start)+retryEvery, time.Second), cancel)
		}
	}
	if needed > 0 && !errors.Is(err, artifact.NoSpace) {
		return nil, artifact.Refuse(artifact.Unavailable, "no quorum for the blobs: %v", err)
	} else if needed > 0 {
		return nil, err
	}
	return holders, nil
}

func (c *Cluster) push(ctx context.Context, to member, payload storeapi.Payload) error {
	ctx, cancel := c.whileAlive(ctx, to)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	for _, blob := range payload.Files {
		group.Go(func() error {
			content, err := c.store.OpenStaged(payload.Upload, blob)
			if err != nil {
				return err
			}
			path := "uploads/" + payload.Upload.String() + "/" + blob.Digest.String()
			request, err := c.newRequest(ctx, to, http.MethodPut, path, content)
			if err != nil {
				return errors.Join(err, content.Close())
			}
			request.ContentLength = blob.Size
			_, err = answer[artifact.Blob](c, request)
			return err
		})
	}
	return group.Wait()
}

// ServeUpload adds a request's body to the upload in its path, for a client or a peer.
func (c *Cluster) ServeUpload(w http.ResponseWriter, r *http.Request) error {
	return wire.JSON(func(r *http.Request) (artifact.Blob, error) {
		upload, err := storeapi.ParseID(r.PathValue("upload"))
		if err != nil {
			return artifact.Blob{}, err
		}
		digest, err := wire.PathDigest(r, "digest")
		if err == nil {
			err = c.store.Room(r.ContentLength)
		}
		if err != nil {
			return artifact.Blob{}, err
		}
		return c.spooler.stageBlob(upload, digest, r.Body, r.ContentLength)
	})(w, r)
}

// OpenBlob opens a blob, and fetches it from a peer if the copy here is missing or damaged.
func (c *Cluster) OpenBlob(ctx context.Context, digest artifact.Digest) (io.ReadSeekCloser, error) {
	blob, err := readLocal(ctx, c, func(v storeapi.View) (artifact.Blob, error) { return v.Blob(digest) })
	if err != nil {
		return nil, err
	}
	content, err := c.open(ctx, blob)
	if errors.Is(err, errLost) { // a worker then misses, and publishes it again
		err = artifact.Refuse(artifact.NotFound, "%v", err)
	}
	return content, err
}

func (c *Cluster) open(ctx context.Context, blob artifact.Blob) (io.ReadSeekCloser, error) {
	content, err := c.store.OpenBlob(blob.Digest)
	if errors.Is(err, storeapi.ErrNoCopy) {
		if err = c.fetch(ctx, blob); err == nil {
			content, err = c.store.OpenBlob(blob.Digest)
		} else if errors.Is(err, artifact.NoSpace) {
			content, err = c.relay(blob)
		}
	}
	if err != nil {
		return nil, err
	}
	return &mendingReader{ReadSeekCloser: content, reopen: func() (io.ReadSeekCloser, error) {
		return c.open(ctx, blob)
	}}, nil
}

// A mendingReader goes on from a peer's copy when it comes upon damage.
type mendingReader struct {
	io.ReadSeekCloser
	reopen func() (io.ReadSeekCloser, error)
}

func (r *mendingReader) Read(p []byte) (int, error) {
	n, err := r.ReadSeekCloser.Read(p)
	if !errors.Is(err, storeapi.ErrNoCopy) {
		return n, err
	}
	position, _ := r.Seek(0, io.SeekCurrent)
	mended, err := r.reopen()
	if err != nil {
		return 0, err
	}
	_ = r.Close()
	r.ReadSeekCloser = mended.(*mendingReader).ReadSeekCloser
	if _, err := r.Seek(position, io.SeekStart); err != nil {
		return 0, err
	}
	return r.ReadSeekCloser.Read(p)
}

// serveCopy gives a peer this node's own copy of a blob.
func (c *Cluster) serveCopy(w http.ResponseWriter, r *http.Request) error {
	digest, err := wire.PathDigest(r, "digest")
	if err != nil {
		return err
	}
	content, err := c.store.OpenBlob(digest)
	if index, _ := strconv.ParseUint(r.FormValue("index"), 10, 64); err != nil && c.store.Index() < index {
		ctx, cancel := context.WithTimeout(r.Context(), electionTimeout)
		defer cancel()
		if err := c.store.WaitFor(ctx, index); err != nil {
			return err
		}
	}
	if err != nil {
		content, err = c.store.OpenBlob(digest)
	}
	if errors.Is(err, storeapi.ErrNoCopy) {
		return artifact.Refuse(artifact.NotFound, "%v", err)
	} else if err == nil {
		wire.ServeBlob(w, r, digest, content)
	}
	return err
}
