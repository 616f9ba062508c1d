package web

import (
	"crypto/rand"
	_ "embed" // for the template
	"fmt"
	"html/template"
	"net/http"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/wire"
)

//go:embed refusal.html
var refusalText string

var refusalPage = template.Must(template.New("refusal").Parse(refusalText))

// Errors gives the errors of next as a page, if a browser has come for the web page.
func Errors(next wire.Handler) wire.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		err := next(w, r)
		if err == nil || r.URL.Path != "/" || !strings.Contains(r.Header.Get("Accept"), "text/html") {
			return err
		}
		// The page's own files would be refused too, so this one holds its style and script.
		refusal, nonce := wire.Refusal(err), rand.Text()
		w.Header().Set("Content-Security-Policy", fmt.Sprintf("default-src 'none'; script-src 'nonce-%s'; style-src 'nonce-%[1]s'; frame-ancestors 'none'", nonce))
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.WriteHeader(wire.Status(refusal.Reason))
		_ = refusalPage.Execute(w, map[string]any{ // the client has gone
			"Nonce": nonce, "Message": refusal.Message,
			"SignIn": refusal.Reason == artifact.Unauthorized, "Forbidden": refusal.Reason == artifact.Forbidden, "GaveToken": r.Header.Get("Authorization") != "",
		})
		return nil
	}
}

// FromScript reports whether the open page made a request. Such a request must not
// be challenged for a password, or the browser would prompt at every poll.
func FromScript(r *http.Request) bool { return r.Header.Get("X-Requested-With") == "artifactd" }
