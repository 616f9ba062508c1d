package httpapi

import (
	"cmp"
	"io"
	"net/http"

	"github.com/artifactd/artifactd/artifact"
)

type ok struct {
	Node string `json:"node"`
}

func (a *api) ok() ok { return ok{a.cluster.ID()} }

func (a *api) health(*http.Request) (ok, error) { return a.ok(), nil }

func (a *api) ready(r *http.Request) (ok, error) {
	if a.draining.Err() != nil {
		return ok{}, artifact.Refuse(artifact.Unavailable, "node %s is stopping", a.cluster.ID())
	}
	return a.ok(), cmp.Or(a.cluster.Ready(), a.doors.Limiter.Ready(r))
}

func (a *api) status(r *http.Request) (*artifact.Status, error) { return a.cluster.Status(r.Context()) }

func (a *api) remove(r *http.Request) (ok, error) {
	force, err := flag(r, "force")
	if err != nil {
		return ok{}, err
	}
	return a.ok(), a.cluster.Remove(r.Context(), r.PathValue("id"), force)
}

func (a *api) promote(r *http.Request) (ok, error) {
	return a.ok(), a.cluster.Promote(r.Context(), r.PathValue("id"))
}

func (a *api) transfer(r *http.Request) (ok, error) {
	return a.ok(), a.cluster.Transfer(r.Context(), r.URL.Query().Get("id"))
}

func (a *api) verify(r *http.Request) ([]artifact.Verification, error) {
	return a.cluster.Verify(r.Context())
}

func (a *api) collect(r *http.Request) (artifact.Collection, error) {
	compact, err := flag(r, "compact")
	if err != nil {
		return artifact.Collection{}, err
	}
	return a.cluster.Collect(r.Context(), requestID(r), compact)
}

// backupProblem is the trailer that says why a backup broke off.
const backupProblem = "Artifactd-Problem"

func (a *api) backup(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", "application/zstd")
	w.Header().Set("Trailer", backupProblem)
	sent := &countingWriter{Writer: w}
	err := a.cluster.Backup(r.Context(), sent)
	if err == nil || sent.count == 0 {
		return err
	}
	w.Header().Set(backupProblem, err.Error())
	return nil
}

type countingWriter struct {
	io.Writer
	count int
}

func (w *countingWriter) Write(p []byte) (int, error) {
	w.count += len(p)
	return w.Writer.Write(p)
}

func (a *api) restore(r *http.Request) (artifact.Backup, error) {
	return a.cluster.Restore(r.Context(), r.Body, a.doors.Limiter.Decompressed)
}
