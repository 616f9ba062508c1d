package client

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/artifactd/artifactd/artifact"
)

// A Consistency says how fresh the read of an object must be.
type Consistency string

// The levels of consistency.
const (
	// Local needs no quorum. It may return a value that has just been replaced,
	// but while there is a leader it never misses an acknowledged write.
	Local Consistency = "local"
	// Linearizable sees every write acknowledged before the call.
	Linearizable Consistency = "linearizable"
)

func objectPath(namespace, key string) (string, error) {
	if strings.Contains(namespace, "/") {
		return "", artifact.Refuse(artifact.Invalid, "a namespace cannot contain a slash")
	}
	return "/cache/" + url.PathEscape(namespace) + "/" + url.PathEscape(key), nil
}

// PutObject stores the first size bytes of content under a key.
func (c *Client) PutObject(ctx context.Context, namespace, key string, content io.ReaderAt, size int64) error {
	path, err := objectPath(namespace, key)
	if err != nil {
		return err
	}
	r := request{method: http.MethodPut, path: path, id: newID(), size: size}
	return c.failover(ctx, func(server string) error {
		r.body = io.NewSectionReader(content, 0, size)
		if whole, ok := content.(*bytes.Reader); ok && int64(whole.Len()) == size && whole.Size() == size {
			clone := *whole
			r.body = &clone // net/http sends this type in one packet with the header
		}
		return c.exchange(ctx, server, r, nil)
	})
}

// OpenObject opens the object under a key, and returns its digest and size. A download
// that breaks resumes, as with [Client.OpenBlob].
func (c *Client) OpenObject(ctx context.Context, namespace, key string, consistency Consistency) (io.ReadCloser, artifact.Blob, error) {
	path, err := objectPath(namespace, key)
	if err != nil {
		return nil, artifact.Blob{}, err
	}
	d := &download{client: c, ctx: ctx, path: path + "?consistency=" + url.QueryEscape(string(consistency))}
	err = c.failover(ctx, func(server string) error {
		response, err := c.send(ctx, server, request{method: http.MethodGet, path: d.path, download: true})
		if err != nil {
			return err
		}
		d.server, d.body, d.blob.Size = server, response.Body, response.ContentLength
		d.blob.Digest, err = artifact.ParseDigest(strings.Trim(response.Header.Get("Etag"), `"`))
		if err != nil || d.blob.Size < 0 {
			_ = response.Body.Close()
			return fmt.Errorf("%s sent an object without its digest and size", server)
		}
		return nil
	})
	if err != nil {
		return nil, artifact.Blob{}, err
	}
	return d, d.blob, nil
}

// DeleteObject removes the object under a key. If there is none, the error matches [artifact.ErrNotFound].
func (c *Client) DeleteObject(ctx context.Context, namespace, key string) error {
	path, err := objectPath(namespace, key)
	if err != nil {
		return err
	}
	return c.call(ctx, http.MethodDelete, path, nil, nil)
}
