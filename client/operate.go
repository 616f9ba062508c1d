package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/artifactd/artifactd/artifact"
)

// Status describes the cluster. If no server has a quorum, it returns the view of
// one server that answered, with no leader.
func (c *Client) Status(ctx context.Context) (status *artifact.Status, err error) {
	asked := 0
	err = c.failover(ctx, func(server string) error {
		var answer artifact.Status
		err := c.exchange(ctx, server, request{method: http.MethodGet, path: "/v1/status"}, &answer)
		asked++
		if err == nil {
			status = &answer
		}
		if status != nil && (status.Leader != "" || asked >= len(c.servers)) {
			return nil
		} else if err == nil {
			return artifact.Refuse(artifact.Unavailable, "it knows of no leader")
		}
		return err
	})
	return status, err
}

// RemoveNode takes a node out of the cluster, once a quorum of the rest holds
// every blob. With force it does not wait for blobs that only the node may have.
func (c *Client) RemoveNode(ctx context.Context, id string, force bool) error {
	if err := c.checkMember(ctx, id); err != nil {
		return err
	}
	err := c.call(ctx, http.MethodDelete, fmt.Sprintf("/v1/nodes/%s?force=%t", url.PathEscape(id), force), nil, nil)
	if errors.Is(err, artifact.ErrNotFound) { // it was a member, so an earlier try removed it and the answer was lost
		return nil
	}
	return err
}

func (c *Client) checkMember(ctx context.Context, id string) error {
	status, err := c.Status(ctx)
	if err != nil {
		return err
	}
	var ids []string
	for _, node := range status.Nodes {
		if node.ID == id {
			return nil
		}
		ids = append(ids, node.ID)
	}
	return artifact.Refuse(artifact.NotFound, "there is no node %q; the members are %s", id, strings.Join(ids, ", "))
}

// PromoteNode makes a replica a voter, once it holds every blob.
func (c *Client) PromoteNode(ctx context.Context, id string) error {
	return c.call(ctx, http.MethodPost, "/v1/nodes/"+url.PathEscape(id)+"/promote", nil, nil)
}

// TransferLeadership makes a voter the leader. An empty id means any other voter.
func (c *Client) TransferLeadership(ctx context.Context, id string) error {
	return c.call(ctx, http.MethodPost, "/v1/leader?id="+url.QueryEscape(id), nil, nil)
}

// Verify has every node check all that it stores and repair what it can, and compares their states.
func (c *Client) Verify(ctx context.Context) (reports []artifact.Verification, err error) {
	err = c.call(ctx, http.MethodPost, "/v1/verify", nil, &reports)
	return reports, err
}

// Collect frees what nothing refers to. With compact, each node also rewrites its database file.
func (c *Client) Collect(ctx context.Context, compact bool) (freed artifact.Collection, err error) {
	err = c.call(ctx, http.MethodPost, fmt.Sprintf("/v1/gc?compact=%t", compact), nil, &freed)
	return freed, err
}

// Backup writes a backup of the cluster to w. If a server cannot give one, it asks the
// next; once bytes have been written, that needs w to be an [*os.File] which was
// empty. After an error, what was written is of no use, unless the error matches [artifact.MissingBlobs].
// The cluster has then lost some blobs, and w has a sound backup of everything else.
func (c *Client) Backup(ctx context.Context, w io.Writer) error {
	out, failures := &backupWriter{Writer: w}, 0
	var final error
	err := c.failover(ctx, func(server string) error {
		final = c.backupFrom(ctx, server, out)
		if final == nil || errors.Is(final, artifact.MissingBlobs) || out.err != nil || !out.rewind() {
			return nil
		}
		if errors.Is(final, artifact.Unavailable) {
			return final
		}
		// A server may fail alone, as when its disk is full or damaged.
		failures++
		if failures < len(c.servers) && !errors.Is(final, artifact.Unauthorized) && !errors.Is(final, artifact.Forbidden) {
			return artifact.Refuse(artifact.Unavailable, "%v", final)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return final
}

func (c *Client) backupFrom(ctx context.Context, server string, w *backupWriter) error {
	response, err := c.send(ctx, server, request{method: http.MethodGet, path: "/v1/backup"})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(w, response.Body); w.err != nil {
		return fmt.Errorf("writing the backup: %w", err)
	} else if err != nil {
		return fmt.Errorf("the backup broke off: %w", err)
	}
	switch problem := response.Trailer.Get("Artifactd-Problem"); {
	case response.Trailer.Get("Artifactd-Reason") == string(artifact.MissingBlobs):
		return artifact.Refuse(artifact.MissingBlobs, "%s", problem)
	case problem != "":
		return fmt.Errorf("the backup broke off: %s", problem)
	}
	return nil
}

// A backupWriter records the caller's write errors, to tell them from the server's errors.
type backupWriter struct {
	io.Writer
	written int64
	err     error
}

func (w *backupWriter) Write(p []byte) (n int, err error) {
	n, w.err = w.Writer.Write(p)
	w.written += int64(n)
	return n, w.err
}

// rewind truncates what was written, and reports whether it could.
func (w *backupWriter) rewind() bool {
	file, isFile := w.Writer.(*os.File)
	if w.written == 0 || !isFile {
		return w.written == 0
	}
	if info, err := file.Stat(); err != nil || info.Size() != w.written { // it holds other bytes too, or is a pipe
		return false
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil || file.Truncate(0) != nil {
		return false
	}
	w.written = 0
	return true
}

// Restore puts a backup of the given size into the cluster, which must be empty.
func (c *Client) Restore(ctx context.Context, backup io.ReaderAt, size int64) (about artifact.Backup, err error) {
	err = c.failover(ctx, func(server string) error {
		r := request{method: http.MethodPost, path: "/v1/restore", body: io.NewSectionReader(backup, 0, size), size: size}
		return c.exchange(ctx, server, r, &about)
	})
	return about, err
}
