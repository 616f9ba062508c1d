// Package wire is how answers and refusals look over HTTP, for clients and peers alike.
package wire

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

// MaxDocument bounds a request that is read whole.
const MaxDocument = 16 << 20

// maxValues bounds a document by its commas, since two bytes of JSON can decode to a whole struct.
const maxValues = 1 << 20

// maxPreallocated bounds the memory that a request gets on the word of its Content-Length.
const maxPreallocated = 256 << 10

// A Handler answers a request, unless it returns an error.
type Handler func(http.ResponseWriter, *http.Request) error

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		refusal := Refusal(err)
		Write(w, Status(refusal.Reason), refusal)
	}
}

// Refusal classifies any error.
func Refusal(err error) *artifact.Refusal {
	refusal := artifact.Refusal{Reason: artifact.Internal}
	if known, ok := errors.AsType[*artifact.Refusal](err); ok {
		refusal = *known
	} else if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		refusal.Reason = artifact.TooLarge
	} else if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		refusal.Reason = artifact.Unavailable
	} else if errors.Is(err, io.ErrUnexpectedEOF) {
		refusal.Reason = artifact.Invalid
	}
	refusal.Message = err.Error()
	return &refusal
}

// Status returns the HTTP status of a reason.
func Status(reason artifact.Reason) int {
	return cmp.Or(statuses[reason], http.StatusInternalServerError)
}

var statuses = map[artifact.Reason]int{
	artifact.NotFound:     http.StatusNotFound,
	artifact.Invalid:      http.StatusBadRequest,
	artifact.Conflict:     http.StatusConflict,
	artifact.MissingBlobs: http.StatusConflict,
	artifact.Stale:        http.StatusConflict,
	artifact.TooLarge:     http.StatusRequestEntityTooLarge,
	artifact.NoSpace:      http.StatusInsufficientStorage,
	artifact.Unauthorized: http.StatusUnauthorized,
	artifact.RemoteOff:    http.StatusForbidden,
	artifact.Forbidden:    http.StatusForbidden,
	artifact.Overloaded:   http.StatusTooManyRequests,
	artifact.Miss:         http.StatusUnprocessableEntity,
	artifact.RunFailed:    http.StatusUnprocessableEntity,
	artifact.Unavailable:  http.StatusServiceUnavailable,
}

// Write answers with a JSON document.
func Write(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // the client has gone
}

// JSON makes a handler of a function whose result is the answer.
func JSON[T any](answer func(*http.Request) (T, error)) Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		value, err := answer(r)
		if err == nil {
			Write(w, http.StatusOK, value)
		}
		return err
	}
}

// Body reads a request's whole body, up to limit bytes.
func Body(r *http.Request, limit int64) ([]byte, error) {
	if r.ContentLength > limit {
		return nil, artifact.Refuse(artifact.TooLarge, "the request has %d bytes; the limit is %d", r.ContentLength, limit)
	}
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), maxPreallocated)+bytes.MinRead))
	_, err := body.ReadFrom(http.MaxBytesReader(nil, r.Body, limit))
	return body.Bytes(), err
}

// Decode reads a request's body as JSON. An empty body is the zero value.
func Decode[T any](r *http.Request) (value T, err error) {
	body, err := Body(r, MaxDocument)
	if err != nil || len(body) == 0 {
		return value, err
	}
	if bytes.Count(body, []byte(",")) >= maxValues {
		return value, artifact.Refuse(artifact.TooLarge, "the request's body has over %d values", maxValues)
	}
	if err := json.Unmarshal(body, &value); err != nil {
		return value, artifact.Refuse(artifact.Invalid, "the request's body is not the JSON expected: %v", err)
	}
	return value, nil
}

// ServeBlob answers with a blob or the ranges asked of it, and closes content.
// If content fails part-way, the answer falls short of its stated length.
func ServeBlob(w http.ResponseWriter, r *http.Request, digest artifact.Digest, content io.ReadSeekCloser) {
	defer content.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Etag", `"`+digest.String()+`"`)
	http.ServeContent(sender{w}, r, "", time.Time{}, content)
}

// PathDigest reads the digest in a request's path.
func PathDigest(r *http.Request, name string) (artifact.Digest, error) {
	digest, err := artifact.ParseDigest(r.PathValue(name))
	if err != nil || digest.IsZero() {
		return digest, artifact.Refuse(artifact.Invalid, "%.80q is not a SHA-256 digest", r.PathValue(name))
	}
	return digest, nil
}
