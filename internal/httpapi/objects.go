package httpapi

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/httpcache"
	"github.com/artifactd/artifactd/internal/lookups"
	"github.com/artifactd/artifactd/internal/raftcmd"
	"github.com/artifactd/artifactd/internal/storeapi"
	"github.com/artifactd/artifactd/internal/wire"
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
	blob, revision, err := httpcache.Put(r, a.cluster, requestID(r), key)
	if err == nil {
		w.Header().Set("Etag", `"`+blob.Digest.String()+`"`)
	}
	if err == nil && revision != 0 {
		w.Header().Set(revisionHeader, strconv.FormatUint(uint64(revision), 10))
	}
	return err
}

func (a *api) deleteObject(w http.ResponseWriter, r *http.Request, key storeapi.ObjectKey) error {
	revision, err := a.cluster.Write(r.Context(), requestID(r), &raftcmd.DeleteObject{ObjectKey: key}, storeapi.Payload{}, nil)
	if err == nil {
		w.Header().Set(revisionHeader, strconv.FormatUint(uint64(revision), 10))
	}
	return err
}
