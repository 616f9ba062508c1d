package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/chunks"
)

// A patch only saves traffic. Each of its requests is made once, to one server, and after
// any failure the whole blob is sent or fetched. That covers servers of earlier releases too.

// An uploader adds blobs to one upload, on one server.
type uploader struct {
	client     *Client
	server, id string
	open       artifact.BlobOpener
	noPatches  atomic.Bool // the server has failed to say what it lacks
}

func (u *uploader) put(ctx context.Context, blob artifact.Blob, content io.Reader) error {
	path := "/v1/uploads/" + u.id + "/" + blob.Digest.String()
	whole := func(content io.Reader) error {
		return u.client.exchange(ctx, u.server, request{method: http.MethodPut, path: path, body: content, size: blob.Size}, nil)
	}
	if !chunks.HasList(blob.Size) || u.noPatches.Load() {
		return whole(content)
	}
	list, err := chunks.Split(content)
	if err != nil {
		return fmt.Errorf("reading the data to send: %w", err)
	}
	if write := u.patchWriter(ctx, list); write != nil {
		err := u.reopened(blob, func(content io.Reader) error {
			patch := chunks.Pipe(func(w io.Writer) error { return write(w, content) })
			defer patch.Close()
			return u.client.exchange(ctx, u.server, request{method: http.MethodPut, path: path + "/patch", body: patch, size: -1}, nil)
		})
		if err == nil {
			return nil
		}
	}
	return u.reopened(blob, whole)
}

// patchWriter asks the server what it lacks of a list. It returns nil if the blob is better sent whole.
func (u *uploader) patchWriter(ctx context.Context, list *chunks.List) func(io.Writer, io.Reader) error {
	if list == nil {
		return nil
	}
	var answer chunks.LackingAnswer
	if err := u.client.ask(ctx, u.server, "/v1/chunks/lacking", chunks.LackingRequest{List: list.Encode()}, &answer); err != nil {
		u.noPatches.Store(true)
		return nil
	}
	return list.PatchWriter(answer.Lacking)
}

func (u *uploader) reopened(blob artifact.Blob, send func(io.Reader) error) error {
	content, err := u.open(blob)
	if err != nil {
		return fmt.Errorf("opening blob %s: %w", blob.Digest.Short(), err)
	}
	defer content.Close()
	return send(content)
}

// ask makes one try of a JSON request that changes nothing.
func (c *Client) ask(ctx context.Context, server, path string, in, out any) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	return c.exchange(ctx, server, request{method: http.MethodPost, path: path, body: bytes.NewReader(body), size: int64(len(body))}, out)
}

func (c *Client) preferredServer(ctx context.Context) string {
	c.chooseServer(ctx)
	return c.servers[c.preferred.Load()]
}

// SimilarBlobs returns, for each blob in want that has any, the blobs in have to pass to [Client.OpenPatched].
// It looks at the first 1,024 of each. It makes one try: after an error, fetch the blobs whole.
func (c *Client) SimilarBlobs(ctx context.Context, want, have []artifact.Blob) (map[artifact.Digest][]artifact.Blob, error) {
	in := chunks.SimilarRequest{Want: want[:min(len(want), chunks.MaxCompared)], Have: have[:min(len(have), chunks.MaxCompared)]}
	var answer chunks.SimilarAnswer
	err := c.ask(ctx, c.preferredServer(ctx), "/v1/blobs/similar", in, &answer)
	return answer.Bases, err
}

// OpenPatched is like [Client.OpenBlob], but downloads only the chunks that the bases lack, and reads the
// others through open. The caller must check the digest, and use OpenBlob if that or anything else fails.
func (c *Client) OpenPatched(ctx context.Context, blob artifact.Blob, bases []artifact.Blob, open func(artifact.Blob) (io.ReadSeekCloser, error)) (io.ReadCloser, error) {
	query := url.Values{}
	for _, base := range bases {
		query.Add("base", base.Digest.String())
	}
	path := "/v1/blobs/" + blob.Digest.String() + "/patch?" + query.Encode()
	response, err := c.send(ctx, c.preferredServer(ctx), request{method: http.MethodGet, path: path, download: true})
	if err != nil {
		return nil, err
	}
	var content io.ReadCloser
	patch, err := chunks.ReadPatch(response.Body)
	if err == nil {
		content, err = patch.Apply(patch.List, func(base artifact.Blob) (io.ReadSeekCloser, error) {
			if !slices.Contains(bases, base) {
				return nil, fmt.Errorf("the patch needs blob %s, which is not one of its bases", base.Digest.Short())
			}
			return open(base)
		})
	}
	if err != nil {
		return nil, errors.Join(err, response.Body.Close())
	}
	return patchedBlob{content, response.Body}, nil
}

type patchedBlob struct {
	io.ReadCloser
	body io.Closer
}

func (b patchedBlob) Close() error { return errors.Join(b.ReadCloser.Close(), b.body.Close()) }
