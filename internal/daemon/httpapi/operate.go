package httpapi

import (
	"cmp"
	"io"
	"net/http"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/daemon/routes"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service"
)

func (a *api) ok() routes.OK { return routes.OK{Node: a.Service.ID()} }

func (a *api) ready(r *http.Request) (routes.OK, error) { return a.ok(), a.checkReady(r) }

func (a *api) checkReady(r *http.Request) error {
	if a.draining.Err() != nil {
		return artifact.Refuse(artifact.Unavailable, "node %s is stopping", a.Service.ID())
	}
	return cmp.Or(a.Service.Ready(), a.Limiter.Ready(r))
}

func (a *api) remove(admin service.Admin, r *http.Request) (routes.OK, error) {
	force, err := routes.Flag(r, "force")
	if err != nil {
		return routes.OK{}, err
	}
	return a.ok(), admin.Remove(r.Context(), r.PathValue("id"), force)
}

func (a *api) promote(admin service.Admin, r *http.Request) (routes.OK, error) {
	return a.ok(), admin.Promote(r.Context(), r.PathValue("id"))
}

func (a *api) transfer(admin service.Admin, r *http.Request) (routes.OK, error) {
	return a.ok(), admin.Transfer(r.Context(), r.URL.Query().Get("id"))
}

func collect(admin service.Admin, r *http.Request) (artifact.Collection, error) {
	compact, err := routes.Flag(r, "compact")
	if err != nil {
		return artifact.Collection{}, err
	}
	return admin.Collect(r.Context(), compact)
}

func expire(admin service.Admin, r *http.Request) (answer routes.DropResult, err error) {
	text := r.URL.Query().Get("age")
	age, err := time.ParseDuration(text)
	if err != nil || age < 0 {
		return answer, artifact.Refuse(artifact.Invalid, "age must be a duration such as 1h or 0s, not %.40q", text)
	}
	answer.Dropped, answer.Revision, err = admin.ExpireWithRevision(r.Context(), age)
	return answer, err
}

// The trailers that say why a backup broke off or is incomplete.
const (
	backupProblem = "Artifactd-Problem"
	backupReason  = "Artifactd-Reason"
)

func backup(admin service.Admin, w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", "application/zstd")
	w.Header().Set("Trailer", backupProblem+", "+backupReason)
	sent := &countingWriter{Writer: w}
	err := admin.Backup(r.Context(), sent)
	if err == nil || sent.count == 0 {
		return err
	}
	w.Header().Set(backupProblem, err.Error())
	w.Header().Set(backupReason, string(wire.Refusal(err).Reason))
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

func (a *api) restore(admin service.Admin, r *http.Request) (artifact.Backup, error) {
	return admin.Restore(r.Context(), r.Body, a.Limiter.Decompressed)
}
