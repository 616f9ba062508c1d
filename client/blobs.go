package client

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"

	"github.com/artifactd/artifactd/artifact"
)

// OpenBlob opens a blob. If the download breaks or stalls, it resumes where it was, on
// another server if necessary. The caller should check the digest of what it reads.
func (c *Client) OpenBlob(ctx context.Context, blob artifact.Blob) (io.ReadCloser, error) {
	d := &download{client: c, ctx: ctx, path: "/v1/blobs/" + blob.Digest.String(), blob: blob}
	if err := c.failover(ctx, d.connect); err != nil {
		return nil, err
	}
	return d, nil
}

type download struct {
	client *Client
	ctx    context.Context
	path   string
	blob   artifact.Blob
	offset int64
	server string
	body   io.ReadCloser
	closed bool
}

func (d *download) connect(server string) error {
	r := request{method: http.MethodGet, path: d.path, from: d.offset, download: true}
	response, err := d.client.send(d.ctx, server, r)
	if err != nil {
		return err
	}
	if tag := response.Header.Get("Etag"); strings.HasPrefix(d.path, "/cache/") && !strings.Contains(tag, d.blob.Digest.String()) {
		_ = response.Body.Close()
		return artifact.Refuse(artifact.NotFound, "the object was replaced during its download")
	}
	if length := response.ContentLength; length != d.blob.Size-d.offset && (length >= 0 || d.offset > 0 && response.StatusCode != http.StatusPartialContent) {
		_ = response.Body.Close()
		return fmt.Errorf("%s sent %d bytes of blob %s, not %d", server, length, d.blob.Digest.Short(), d.blob.Size-d.offset)
	}
	d.server, d.body = server, response.Body
	return nil
}

func (d *download) Read(p []byte) (int, error) {
	if d.closed {
		return 0, fs.ErrClosed
	}
	if d.offset >= d.blob.Size {
		return 0, io.EOF
	}
	n, err := d.read(p)
	if err == nil {
		return n, nil
	}
	d.client.skip(d.server)
	err = d.client.failover(d.ctx, func(server string) error {
		_ = d.body.Close()
		err := d.connect(server)
		if err == nil {
			n, err = d.read(p)
		}
		return err
	})
	return n, err
}

// read returns either bytes or an error, which then matches artifact.Unavailable.
func (d *download) read(p []byte) (int, error) {
	n, err := d.body.Read(p)
	d.offset += int64(n)
	if n > 0 || err == nil {
		return n, nil
	}
	return 0, unreachableError{err}
}

func (d *download) Close() error {
	d.closed = true
	return d.body.Close()
}
