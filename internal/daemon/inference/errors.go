package inference

import (
	"net/http"
	"strings"

	"github.com/artifactd/artifactd/internal/format/wire"
)

// Errors gives the errors of next in the protocol's form, if the request is under /v2.
func Errors(next wire.Handler) wire.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		err := next(w, r)
		if err == nil || !strings.HasPrefix(r.URL.Path+"/", "/v2/") {
			return err
		}
		refusal := wire.Refusal(err)
		status := wire.Status(refusal.Reason)
		if status == http.StatusUnprocessableEntity { // which the specification does not use
			status = http.StatusBadRequest
		}
		wire.Write(w, status, map[string]string{"error": refusal.Message, "reason": string(refusal.Reason)})
		return nil
	}
}
