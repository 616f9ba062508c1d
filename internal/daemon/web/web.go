// Package web serves the web page: its files, and the views that it draws.
//
// The views are shaped for the page and change with it; scripts use /v1. Each is
// bounded in size, and read from this replica, so the page works without a quorum.
package web

import (
	"bytes"
	"cmp"
	"embed"
	"net/http"
	"strings"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/stats"
)

//go:embed assets
var assets embed.FS

// policy lets the page load nothing from elsewhere, and run no script but its files.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// A Page serves one node's web page.
type Page struct {
	drawing chan struct{} // held while a program is in memory
}

// New returns the page of a node.
func New() *Page { return &Page{drawing: make(chan struct{}, 2)} }

// File serves the file in the request's path, or else the page itself.
func (*Page) File(w http.ResponseWriter, r *http.Request) error {
	// The page's links are relative, so /scopes/NAME needs a slash at its end.
	if path, _, _ := strings.Cut(r.RequestURI, "?"); r.PathValue("file") == "" && strings.HasPrefix(path, storeapi.ScopesPrefix) && !strings.HasSuffix(path, "/") {
		w.Header().Set("Location", "."+path[strings.LastIndexByte(path, '/'):]+"/")
		w.WriteHeader(http.StatusFound)
		return nil
	}
	name := cmp.Or(r.PathValue("file"), "index.html")
	content, err := assets.ReadFile("assets/" + name)
	if err != nil {
		return artifact.Refuse(artifact.NotFound, "the page has no file %.80q", name)
	}
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-cache")
	if name == "icon.svg" { // or a browser asks at each change of address, and the page misses why a token was refused
		w.Header().Set("Cache-Control", "private, max-age=86400")
	}
	w.Header().Set("Etag", `"`+artifact.Sum(content).Short()+`"`)
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	return nil
}

// An Overview is the cluster as one node sees it.
type Overview struct {
	Self   string         `json:"self"`
	Nodes  []stats.Vitals `json:"nodes"`
	Scopes string         `json:"scopes"` // OWN[,SHARED...], from the address or else the token
	// Scoped says that the nodes have only their state, and the usage of the own scope. Their other figures are 0.
	Scoped bool `json:"scoped"`
}

// Overview asks every node for its health.
func (*Page) Overview(observer service.Observer, r *http.Request) (Overview, error) {
	scopes, isScoped := observer.Reach(r.Context())
	return Overview{observer.ID(), observer.Survey(r.Context()), scopes.String(), isScoped}, nil
}
