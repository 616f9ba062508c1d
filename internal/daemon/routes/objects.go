package routes

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access/limit"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/stats"
)

// CachePrefix starts the path of an object. Such a path must bypass [http.ServeMux], which would redirect a key such as a//b.
const CachePrefix = "/cache/"

const revisionHeader = "Artifactd-Revision"

// Objects is the route of /cache/NAMESPACE/KEY. checkKey may refuse the key of a PUT.
func Objects(s *service.Service, checkKey func(string) error) Route {
	return Route{limit.Blob, func(r *http.Request) (wire.Handler, error) {
		var key storeapi.ObjectKey
		key.Namespace, key.Key, _ = strings.Cut(strings.TrimPrefix(r.URL.Path, CachePrefix), "/")
		if r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == methodPropfind {
			objects, err := s.ObjectReader(r.Context(), key.Namespace)
			return func(w http.ResponseWriter, r *http.Request) error { return readObject(objects, w, r, key) }, err
		}
		objects, err := s.ObjectWriter(r.Context(), key.Namespace)
		return func(w http.ResponseWriter, r *http.Request) error { return writeObject(objects, w, r, key, checkKey) }, err
	}}
}

func writeObject(objects service.ObjectWriter, w http.ResponseWriter, r *http.Request, key storeapi.ObjectKey, checkKey func(string) error) error {
	switch r.Method {
	case http.MethodPut: // --max-key applies only to PUT, so that longer keys can still be deleted
		if err := checkKey(key.Key); err != nil {
			return err
		}
		return putObject(objects, w, r, key.Key)
	case http.MethodDelete:
		return deleteObject(objects, w, r, key.Key)
	case methodMkcol: // folders are not stored
		w.WriteHeader(http.StatusCreated)
	default:
		w.Header().Set("Allow", "GET, HEAD, PUT, DELETE, PROPFIND, MKCOL")
		w.WriteHeader(http.StatusMethodNotAllowed)
	}
	return nil
}

func readObject(objects service.ObjectReader, w http.ResponseWriter, r *http.Request, key storeapi.ObjectKey) error {
	if r.Method == methodPropfind { // which may name a folder
		return propfind(objects, w, r, key)
	}
	consistency := r.URL.Query().Get("consistency")
	if consistency != "" && consistency != "local" && consistency != "linearizable" {
		return artifact.Refuse(artifact.Invalid, "consistency must be local or linearizable, not %.40q", consistency)
	}
	options := service.ReadOptions{Linearizable: consistency == "linearizable", Bazel: true, SizeOnly: r.Method == http.MethodHead}
	if r.Method == http.MethodGet {
		options.Client = stats.ClientOf(r.UserAgent(), key.Namespace)
	}
	blob, content, err := objects.Open(r.Context(), key.Key, options)
	if err == nil {
		wire.ServeBlob(w, r, blob.Digest, content)
	}
	return err
}

func putObject(objects service.ObjectWriter, w http.ResponseWriter, r *http.Request, key string) error {
	if r.Header.Get("Content-Range") != "" { // or a part would be stored as the whole
		return artifact.Refuse(artifact.Invalid, "an object is written whole, without Content-Range")
	}
	options, err := preconditions(r)
	if err != nil {
		return err
	}
	blob, revision, err := objects.Put(r.Context(), key, r.Body, r.ContentLength, options)
	if errors.Is(err, service.ErrPrecondition) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusPreconditionFailed)
		const message = "the request's If-Match or If-None-Match does not hold, so nothing was written"
		_ = json.NewEncoder(w).Encode(artifact.Refusal{Reason: artifact.Conflict, Message: message}) // the client has gone
		return nil
	}
	if err == nil {
		w.Header().Set("Etag", `"`+blob.Digest.String()+`"`)
	}
	if err == nil && revision != 0 {
		w.Header().Set(revisionHeader, strconv.FormatUint(uint64(revision), 10))
	}
	return err
}

// preconditions parses If-Match and If-None-Match. It refuses entity tags, since ignoring one could lose an update.
func preconditions(r *http.Request) (storeapi.SetOptions, error) {
	match, noneMatch := r.Header.Values("If-Match"), r.Header.Values("If-None-Match")
	if slices.ContainsFunc(slices.Concat(match, noneMatch), func(tags string) bool { return tags != "*" }) {
		return storeapi.SetOptions{}, artifact.Refuse(artifact.Invalid, "on a write, If-Match and If-None-Match take only *, and no entity tag")
	}
	return storeapi.SetOptions{IfPresent: match != nil, IfAbsent: noneMatch != nil}, nil
}

func deleteObject(objects service.ObjectWriter, w http.ResponseWriter, r *http.Request, key string) error {
	if options, err := preconditions(r); err != nil || options.IfAbsent { // any DELETE needs the object to be present
		return cmp.Or(err, artifact.Refuse(artifact.Invalid, "a DELETE takes no If-None-Match"))
	}
	revision, err := objects.Delete(r.Context(), key)
	if err == nil {
		w.Header().Set(revisionHeader, strconv.FormatUint(uint64(revision), 10))
	}
	return err
}
