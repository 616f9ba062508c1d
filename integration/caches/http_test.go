package caches_test

import (
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// A folder is a URL under /cache/.
type folder struct {
	t   *testing.T
	url string
}

func (f folder) do(method, name, body string, headers ...string) (status int, header http.Header, answer string) {
	f.t.Helper()
	request, err := http.NewRequestWithContext(f.t.Context(), method, f.url+name, strings.NewReader(body))
	must(f.t, err)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Add(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	must(f.t, err)
	defer response.Body.Close()
	raw, err := io.ReadAll(response.Body)
	must(f.t, err)
	return response.StatusCode, response.Header, string(raw)
}

func (f folder) want(status int, method, name, body string, headers ...string) (answer string) {
	f.t.Helper()
	got, _, answer := f.do(method, name, body, headers...)
	if got != status {
		f.t.Fatalf("%s %s: got %d %.200q, want %d", method, name, got, answer, status)
	}
	return answer
}

func (f folder) holds(name, content string) {
	f.t.Helper()
	if got := f.want(http.StatusOK, "GET", name, ""); got != content {
		f.t.Fatalf("%s has %.40q, want %.40q", name, got, content)
	}
}

func hash(content string) string { return artifact.Sum([]byte(content)).String() }

func field(number protowire.Number, parts ...string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), strings.Join(parts, "")))
}

func digest(number protowire.Number, content string) string {
	size := protowire.AppendVarint(protowire.AppendTag(nil, 2, protowire.VarintType), uint64(len(content)))
	return field(number, field(1, hash(content)), string(size))
}

func TestContentMustHaveTheDigestInItsPath(t *testing.T) {
	t.Parallel()
	node := start(t, 1).Nodes[0]
	for i, prefix := range []string{"/cache/", "/cache/bazel/", "/cache/team/linux/"} {
		f := folder{t, node.URL() + prefix}
		f.holds("cas/"+hash(""), "")
		for _, content := range []string{noise(byte(i), 100), noise(byte(i), 700<<10)} {
			name := "cas/" + hash(content)
			f.want(http.StatusBadRequest, "PUT", name, content[1:])
			f.want(http.StatusNotFound, "GET", name, "")
			f.want(http.StatusOK, "PUT", name, content)
			f.want(http.StatusBadRequest, "PUT", name, content[1:])
			f.holds(name, content)
			if status, header, _ := f.do("PUT", name, content); status != http.StatusOK || header.Get("Artifactd-Revision") != "" {
				t.Errorf("a repeated upload gave %d, or was written again: %v", status, header)
			}
		}
	}

	dial(t, node).want("+OK", "SET", "cas/"+hash("right"), "wrong")
	f := folder{t, node.URL() + "/cache/redis/"}
	f.want(http.StatusNotFound, "GET", "cas/"+hash("right"), "")
	f.want(http.StatusOK, "PUT", "cas/"+hash("right"), "right")
	f.holds("cas/"+hash("right"), "right")
}

func TestAWriteKeepsToItsConditions(t *testing.T) {
	t.Parallel()
	f := folder{t, start(t, 1).Nodes[0].URL() + "/cache/n/"}
	large := noise(1, 700<<10)
	for name, second := range map[string]string{"plain": "second", "cas/" + hash(large): large} {
		f.want(http.StatusPreconditionFailed, "PUT", name, large, "If-Match", "*")
		f.want(http.StatusNotFound, "GET", name, "")
		f.want(http.StatusOK, "PUT", name, large, "If-None-Match", "*")
		f.want(http.StatusPreconditionFailed, "PUT", name, second, "If-None-Match", "*")
		f.want(http.StatusPreconditionFailed, "PUT", name, second, "If-None-Match", "*", "If-Match", "*")
		for _, header := range []string{"If-Match", "If-None-Match"} {
			f.want(http.StatusBadRequest, "PUT", name, second, header, `"`+hash(large)+`"`)
			f.want(http.StatusBadRequest, "DELETE", name, "", header, `"`+hash(second)+`"`)
		}
		f.want(http.StatusBadRequest, "DELETE", name, "", "If-None-Match", "*")
		f.holds(name, large)
		f.want(http.StatusOK, "PUT", name, second, "If-Match", "*")
		f.holds(name, second)
		f.want(http.StatusOK, "DELETE", name, "", "If-Match", "*")
	}
	for range 2 { // a repeat gets the first answer
		f.want(http.StatusOK, "PUT", "once", "v", "If-None-Match", "*", "Idempotency-Key", "k")
	}
}

func TestAnActionResultNeedsEveryOutput(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	writer, reader := folder{t, c.Nodes[0].URL() + "/cache/bazel/"}, folder{t, c.Nodes[1].URL() + "/cache/bazel/"}
	file := func(number protowire.Number, content string) string {
		return field(number, field(1, "name"), digest(2, content))
	}
	child := strings.Repeat(file(1, "many"), 3000) + file(1, "deep")
	tree := field(1, file(1, "top"), file(1, ""), file(2, child)) + field(2, child)
	result := file(2, "file") + field(3, field(1, "dir"), digest(3, tree)) + digest(6, "stdout") + digest(8, "stderr")
	outputs, action := []string{"file", tree, "top", "many", "deep", "stdout", "stderr"}, "ac/"+hash("action")

	writer.want(http.StatusOK, "PUT", action, result)
	for _, content := range outputs {
		writer.want(http.StatusOK, "PUT", "cas/"+hash(content), content)
	}
	reader.holds(action, result)
	for _, content := range outputs {
		reader.want(http.StatusOK, "DELETE", "cas/"+hash(content), "")
		reader.want(http.StatusNotFound, "GET", action, "")
		reader.want(http.StatusNotFound, "HEAD", action, "")
		writer.want(http.StatusOK, "PUT", "cas/"+hash(content), content)
		reader.holds(action, result)
	}

	writer.want(http.StatusOK, "PUT", "ac/"+hash("no tree"), field(3, digest(3, "file")))
	reader.want(http.StatusNotFound, "GET", "ac/"+hash("no tree"), "")
	for _, opaque := range []string{"", "plain text", "\xcc\xac\x01" + noise(1, 700<<10)} {
		writer.want(http.StatusOK, "PUT", "ac/"+hash(opaque), opaque)
		reader.holds("ac/"+hash(opaque), opaque)
	}
}

func TestAHitKeepsItsOutputsFromEviction(t *testing.T) {
	t.Parallel()
	c := start(t, 1, "--max-size", "1MiB")
	f := folder{t, c.Nodes[0].URL() + "/cache/bazel/"}
	output, idle := noise(1, 200<<10), noise(2, 200<<10)
	result, action := field(2, digest(2, output)), "ac/"+hash("action")
	f.want(http.StatusOK, "PUT", "cas/"+hash(output), output)
	f.want(http.StatusOK, "PUT", action, result)
	f.want(http.StatusOK, "PUT", "idle", idle)
	f.holds(action, result)
	f.want(http.StatusOK, "PUT", "large", noise(3, 700<<10))
	waitForObjects(t, c, 3)
	f.want(http.StatusNotFound, "GET", "idle", "")
	f.holds(action, result)
}

func waitForObjects(t *testing.T, c *testcluster.Cluster, count int64) {
	t.Helper()
	all := c.Client()
	testcluster.Eventually(t, func() error {
		status, err := all.Status(t.Context())
		if err == nil && status.Usage.Objects != count {
			err = fmt.Errorf("the store has %d objects, want %d", status.Usage.Objects, count)
		}
		return err
	})
}

func TestWebDAVDescribesFilesAndFolders(t *testing.T) {
	t.Parallel()
	f := folder{t, start(t, 1).Nodes[0].URL() + "/cache/dav"}
	const file = "/a/%3Cb%3E&c"
	f.want(http.StatusCreated, "MKCOL", "/a/", "")
	f.want(http.StatusNotFound, "PROPFIND", file, "")
	f.want(http.StatusOK, "PUT", file, "12345")
	for _, name := range []string{"", "/", "/a/", file} {
		var got struct {
			Href       string    `xml:"DAV: response>href"`
			Length     int       `xml:"DAV: response>propstat>prop>getcontentlength"`
			Collection *struct{} `xml:"DAV: response>propstat>prop>resourcetype>collection"`
		}
		answer := f.want(http.StatusMultiStatus, "PROPFIND", name, "")
		must(t, xml.Unmarshal([]byte(answer), &got))
		if isFile := name == file; got.Href != "/cache/dav"+name || isFile != (got.Collection == nil) || isFile != (got.Length == 5) {
			t.Errorf("%q is described as %s", name, answer)
		}
	}
}

func TestEveryProtocolMissesAnObjectThatIsKnownToBeLost(t *testing.T) {
	t.Parallel()
	n := start(t, 1).Nodes[0]
	f, redis, content := folder{t, n.URL() + "/cache/redis/"}, dial(t, n), noise(1, 100<<10)
	output, action := "cas/"+hash(content), "ac/"+hash("action")
	f.want(http.StatusOK, "PUT", output, content)
	f.want(http.StatusOK, "PUT", action, digest(6, content))
	redis.want(":1", "EXISTS", output)
	must(t, os.Truncate(filepath.Join(n.Dir, "blobs", hash(content)), 100))
	f.want(http.StatusNotFound, "GET", output, "")

	redis.want(":0", "EXISTS", output)
	redis.want(":0", "STRLEN", output)
	redis.want(":-2", "TTL", output)
	f.want(http.StatusNotFound, "HEAD", output, "")
	f.want(http.StatusNotFound, "PROPFIND", output, "")
	f.want(http.StatusNotFound, "GET", action, "")

	redis.want("+OK", "SET", output, content)
	redis.want(":1", "EXISTS", output)
	f.holds(action, digest(6, content))
}
