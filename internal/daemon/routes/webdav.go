package routes

import (
	"encoding/xml"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// The methods of WebDAV that a client needs before it may put a file.
const (
	methodPropfind = "PROPFIND"
	methodMkcol    = "MKCOL"
)

// A multistatus describes one resource. Some clients match the prefix D as text.
type multistatus struct {
	XMLName    xml.Name  `xml:"D:multistatus"`
	Namespace  string    `xml:"xmlns:D,attr"`
	Href       string    `xml:"D:response>D:href"`
	Collection *struct{} `xml:"D:response>D:propstat>D:prop>D:resourcetype>D:collection"`
	Length     int64     `xml:"D:response>D:propstat>D:prop>D:getcontentlength"`
	Modified   string    `xml:"D:response>D:propstat>D:prop>D:getlastmodified"`
	Status     string    `xml:"D:response>D:propstat>D:status"`
}

// propfind describes an object or a folder. Folders are not stored: each one exists, and lists no members.
func propfind(reader service.ObjectReader, w http.ResponseWriter, r *http.Request, key storeapi.ObjectKey) error {
	answer := multistatus{
		Namespace: "DAV:", Href: r.URL.EscapedPath(), Status: "HTTP/1.1 200 OK",
		Modified: time.Unix(0, 0).UTC().Format(http.TimeFormat), // objects have no time, but clients want one
	}
	if strings.HasSuffix(key.String(), "/") {
		answer.Collection = &struct{}{}
	} else {
		objects, err := reader.Stat(r.Context(), key.Key)
		if err != nil {
			return err
		}
		if objects[0].Blob.Digest.IsZero() {
			return artifact.Refuse(artifact.NotFound, "there is no object %.200q", key)
		}
		answer.Length = objects[0].Blob.Size
	}
	w.Header().Set("Content-Type", "application/xml; charset=utf-8")
	w.WriteHeader(http.StatusMultiStatus)
	_, _ = io.WriteString(w, xml.Header)
	_ = xml.NewEncoder(w).Encode(answer) // the client has gone
	return nil
}
