package inference

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const modelsPrefix = "/v2/models/"

// Normalize rewrites a request's path so that the patterns match it. The specification
// has /v2 both with and without a slash, and tritonclient does not escape the slashes in a name.
func Normalize(r *http.Request) {
	path := r.URL.EscapedPath()
	if path == "/v2/" {
		r.URL.Path, r.URL.RawPath = "/v2", ""
	}
	rest, isModel := strings.CutPrefix(path, modelsPrefix)
	if !isModel {
		return
	}
	segments := strings.Split(rest, "/")
	end := len(segments) // of the name
	// Triton's config and stats are listed so that they are unknown routes, and not unknown models.
	if end > 1 && slices.Contains([]string{"infer", "ready", "config", "stats"}, segments[end-1]) {
		end--
	}
	if end > 2 && segments[end-2] == "versions" {
		end -= 2
	}
	name := strings.Join(segments[:end], url.PathEscape("/"))
	r.URL.RawPath = modelsPrefix + strings.Join(append([]string{name}, segments[end:]...), "/")
}
