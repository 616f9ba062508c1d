package httpapi

import (
	"cmp"
	"io"
	"net/http"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service"
)

type ok struct {
	Node string `json:"node"`
}

func (a *api) ok() ok { return ok{a.Service.ID()} }

func (a *api) health(*http.Request) (ok, error) { return a.ok(), nil }

func (a *api) ready(r *http.Request) (ok, error) {
	if a.draining.Err() != nil {
		return ok{}, artifact.Refuse(artifact.Unavailable, "node %s is stopping", a.Service.ID())
	}
	return a.ok(), cmp.Or(a.Service.Ready(), a.Limiter.Ready(r))
}

const maxReport = 4 << 10

func (a *api) report(observer service.Observer, r *http.Request) (ok, error) {
	r.Body = http.MaxBytesReader(nil, r.Body, maxReport)
	tally, err := wire.Decode[artifact.Tally](r)
	if err != nil {
		return ok{}, err
	}
	return a.ok(), observer.Report(tally)
}

func (a *api) remove(admin service.Admin, r *http.Request) (ok, error) {
	force, err := flag(r, "force")
	if err != nil {
		return ok{}, err
	}
	return a.ok(), admin.Remove(r.Context(), r.PathValue("id"), force)
}

func (a *api) promote(admin service.Admin, r *http.Request) (ok, error) {
	return a.ok(), admin.Promote(r.Context(), r.PathValue("id"))
}

func (a *api) transfer(admin service.Admin, r *http.Request) (ok, error) {
	return a.ok(), admin.Transfer(r.Context(), r.URL.Query().Get("id"))
}

func collect(admin service.Admin, r *http.Request) (artifact.Collection, error) {
	compact, err := flag(r, "compact")
	if err != nil {
		return artifact.Collection{}, err
	}
	return admin.Collect(r.Context(), compact)
}

// backupProblem is the trailer that says why a backup broke off.
const backupProblem = "Artifactd-Problem"

func backup(admin service.Admin, w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", "application/zstd")
	w.Header().Set("Trailer", backupProblem)
	sent := &countingWriter{Writer: w}
	err := admin.Backup(r.Context(), sent)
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

func (a *api) restore(admin service.Admin, r *http.Request) (artifact.Backup, error) {
	return admin.Restore(r.Context(), r.Body, a.Limiter.Decompressed)
}
