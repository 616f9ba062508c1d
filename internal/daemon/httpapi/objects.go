package httpapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/daemon/httpcache"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service/lookups"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const (
	cachePrefix    = "/cache/"
	revisionHeader = "Artifactd-Revision"
)

func objectKey(r *http.Request) (key storeapi.ObjectKey) {
	key.Namespace, key.Key, _ = strings.Cut(strings.TrimPrefix(r.URL.Path, cachePrefix), "/")
	return key
}

// serveObject answers /cache/NAMESPACE/KEY.
func (a *api) serveObject(w http.ResponseWriter, r *http.Request) error {
	key := objectKey(r)
	if key.Namespace == artifact.CodesNamespace { // or a token for that cache could publish code
		return artifact.Refuse(artifact.Invalid, "the namespace %s is reserved, since in a token it stands for all codes", key.Namespace)
	}
	switch r.Method { // these may name a folder
	case httpcache.MethodPropfind:
		return httpcache.Describe(w, r, a.cluster, key)
	case httpcache.MethodMkcol:
		w.WriteHeader(http.StatusCreated)
		return nil
	}
	if err := a.checkKey(r, key); err != nil {
		return err
	}
	switch r.Method {
	case http.MethodGet, http.MethodHead:
		return a.getObject(w, r, key)
	case http.MethodPut:
		return a.putObject(w, r, key)
	case http.MethodDelete:
		return a.deleteObject(w, r, key)
	}
	w.Header().Set("Allow", "GET, HEAD, PUT, DELETE, PROPFIND, MKCOL")
	w.WriteHeader(http.StatusMethodNotAllowed)
	return nil
}

// checkKey holds only a PUT to the node's own limit, so lowering that strands no object.
func (a *api) checkKey(r *http.Request, key storeapi.ObjectKey) error {
	if r.Method != http.MethodPut {
		return key.Check()
	}
	return cmp.Or(a.doors.Limiter.CheckKey(key.Key), key.Check())
}

func (a *api) getObject(w http.ResponseWriter, r *http.Request, key storeapi.ObjectKey) error {
	consistency := r.URL.Query().Get("consistency")
	if consistency != "" && consistency != "local" && consistency != "linearizable" {
		return artifact.Refuse(artifact.Invalid, "consistency must be local or linearizable, not %.40q", consistency)
	}
	blob, content, err := httpcache.Open(r.Context(), a.cluster, key, consistency == "linearizable")
	if r.Method == http.MethodGet {
		a.cluster.Lookups().Read(lookups.ClientOf(r.UserAgent()), err)
	}
	if err == nil {
		wire.ServeBlob(w, r, blob.Digest, content)
	}
	return err
}

func (a *api) putObject(w http.ResponseWriter, r *http.Request, key storeapi.ObjectKey) error {
	if r.Header.Get("Content-Range") != "" { // or a part would be stored as the whole
		return artifact.Refuse(artifact.Invalid, "an object is written whole, without Content-Range")
	}
	terms, err := termsOf(r)
	if err != nil {
		return err
	}
	blob, revision, err := httpcache.Put(r, a.cluster, requestID(r), key, terms)
	if errors.Is(err, httpcache.ErrUnmet) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusPreconditionFailed)
		_ = json.NewEncoder(w).Encode(artifact.Refusal{Reason: artifact.Conflict, Message: err.Error()}) // the client has gone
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

// termsOf reads the conditions of a write. One that the store cannot test is refused, as ignoring it would lose an update.
func termsOf(r *http.Request) (storeapi.Terms, error) {
	match, noneMatch := r.Header.Values("If-Match"), r.Header.Values("If-None-Match")
	if slices.ContainsFunc(slices.Concat(match, noneMatch), func(tags string) bool { return tags != "*" }) {
		return storeapi.Terms{}, artifact.Refuse(artifact.Invalid, "on a write, If-Match and If-None-Match take only *, and no entity tag")
	}
	return storeapi.Terms{IfPresent: match != nil, IfAbsent: noneMatch != nil}, nil
}

func (a *api) deleteObject(w http.ResponseWriter, r *http.Request, key storeapi.ObjectKey) error {
	if terms, err := termsOf(r); err != nil || terms.IfAbsent { // any DELETE needs the object to be present
		return cmp.Or(err, artifact.Refuse(artifact.Invalid, "a DELETE takes no If-None-Match"))
	}
	revision, err := a.cluster.Write(r.Context(), requestID(r), &raftcmd.DeleteObject{ObjectKey: key}, storeapi.Payload{}, nil)
	if err == nil {
		w.Header().Set(revisionHeader, strconv.FormatUint(uint64(revision), 10))
	}
	return err
}
