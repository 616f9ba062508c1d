package ops_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/daemon/httpapi"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

func loadDescription(t *testing.T) *openapi3.T {
	doc, err := openapi3.NewLoader().LoadFromFile("../../internal/daemon/httpapi/openapi.yaml")
	must(t, err)
	must(t, doc.Validate(t.Context()))
	return doc
}

// operations returns the described operations under the server's patterns.
func operations(doc *openapi3.T) map[string]*openapi3.Operation {
	all := map[string]*openapi3.Operation{}
	for path, item := range doc.Paths.Map() {
		for method, operation := range item.Operations() {
			all[method+" "+path] = operation
		}
	}
	return all
}

func TestOpenAPIListsExactlyTheServersRoutes(t *testing.T) {
	described := slices.DeleteFunc(slices.Sorted(maps.Keys(operations(loadDescription(t)))), func(route string) bool {
		return strings.Contains(route, " /cache/") // not in the server's table
	})
	served := slices.DeleteFunc(httpapi.Routes(), func(route string) bool { return route == "GET /{$}" || strings.Contains(route, " /ui/") })
	if !slices.Equal(described, served) {
		t.Errorf("described: %q\nserved:    %q", described, served)
	}
}

func TestOpenAPIListsExactlyTheFieldsOfEachType(t *testing.T) {
	schemas := loadDescription(t).Components.Schemas
	var compare func(reflect.Type)
	compare = func(typ reflect.Type) {
		for typ.Kind() == reflect.Slice {
			typ = typ.Elem()
		}
		if typ.Kind() != reflect.Struct || !strings.HasSuffix(typ.PkgPath(), "/artifact") {
			return
		}
		var described, encoded []string
		if schema := schemas[typ.Name()]; schema != nil {
			for _, part := range append(openapi3.SchemaRefs{schema}, schema.Value.AllOf...) {
				described = slices.AppendSeq(described, maps.Keys(part.Value.Properties))
			}
		}
		for _, field := range reflect.VisibleFields(typ) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); !field.Anonymous && field.IsExported() && name != "-" {
				encoded = append(encoded, name)
				compare(field.Type)
			}
		}
		slices.Sort(described)
		if slices.Sort(encoded); !slices.Equal(described, encoded) {
			t.Errorf("%s is described with %q, and has %q", typ.Name(), described, encoded)
		}
	}
	for _, value := range []any{
		artifact.Refusal{}, artifact.Publication{}, artifact.State{}, artifact.Summary{}, artifact.Invalidation{}, artifact.Fallout{},
		artifact.Claim{}, artifact.Lease{}, artifact.Event{}, artifact.Call{}, artifact.Answer{}, artifact.Tally{}, artifact.Status{},
		artifact.Verification{}, artifact.Collection{}, artifact.Backup{}, artifact.TokenRequest{}, artifact.Token{}, artifact.AuditRecord{},
		artifact.SpaceReport{}, artifact.Writes{}, artifact.Purge{}, artifact.Binding{}, artifact.Move{}, artifact.RemoveOptions{}, artifact.Removal{}, artifact.SignatureSet{},
	} {
		compare(reflect.TypeOf(value))
	}
}

// An inspector is a transport that holds each request and answer to the description.
type inspector struct {
	t      *testing.T
	router routers.Router
	passed chan string // the operations that succeeded
}

func (in inspector) RoundTrip(r *http.Request) (*http.Response, error) {
	sent, err := readBack(&r.Body)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultTransport.RoundTrip(r)
	if err != nil || r.Method == http.MethodHead && r.URL.Path == "/healthz" {
		return response, err
	}
	body := response.Body
	if r.URL.Path == "/v1/watch" { // its first event stands for the stream
		line, _ := bufio.NewReader(body).ReadBytes('\n')
		response.Body = io.NopCloser(bytes.NewReader(line))
	}
	received, err := readBack(&response.Body)
	if _ = body.Close(); err == nil {
		if fault := in.inspect(r.Clone(r.Context()), sent, response, received); fault != nil {
			in.t.Errorf("%s %s, answered with %d: %.1500v", r.Method, r.URL, response.StatusCode, fault)
		}
	}
	return response, err
}

func readBack(body *io.ReadCloser) (data []byte, err error) {
	if *body != nil && *body != http.NoBody {
		data, err = io.ReadAll(*body)
		*body = io.NopCloser(bytes.NewReader(data))
	}
	return data, err
}

func (in inspector) inspect(r *http.Request, sent []byte, response *http.Response, received []byte) error {
	route, params, err := in.router.FindRoute(r)
	if err != nil {
		return err
	}
	for name := range r.URL.Query() {
		if route.Operation.Parameters.GetByInAndName("query", name) == nil {
			return fmt.Errorf("the parameter %s is not described", name)
		}
	}
	isJSON := func(content openapi3.Content) bool { return content["application/json"] != nil }
	options := &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true, SkipSettingDefaults: true}
	if body := route.Operation.RequestBody; body != nil {
		options.ExcludeRequestBody = !isJSON(body.Value.Content)
		r.Header.Set("Content-Type", "application/json") // which the server does not ask for
	}
	r.Body = io.NopCloser(bytes.NewReader(sent))
	request := &openapi3filter.RequestValidationInput{Request: r, PathParams: params, Route: route, Options: options}
	if err := openapi3filter.ValidateRequest(r.Context(), request); err != nil {
		return err
	}
	if response.StatusCode == http.StatusOK {
		in.passed <- route.Method + " " + route.Path
	}
	if described := route.Operation.Responses.Status(response.StatusCode); described != nil && !isJSON(described.Value.Content) {
		options.ExcludeResponseBody = true
		media := described.Value.Content.Get(response.Header.Get("Content-Type"))
		if media == nil && len(received) > 0 {
			return fmt.Errorf("the type %s is not described", response.Header.Get("Content-Type"))
		}
		if event := any(nil); route.Path == "/v1/watch" {
			must(in.t, json.Unmarshal(received, &event))
			return media.Schema.Value.VisitJSON(event)
		}
	}
	return openapi3filter.ValidateResponse(r.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: request, Status: response.StatusCode, Header: response.Header, Body: io.NopCloser(bytes.NewReader(received)), Options: options,
	})
}

func TestEveryOperationKeepsToOpenAPI(t *testing.T) {
	t.Parallel()
	const token = "a-token-for-this-test-alone"
	c := testcluster.Start(t, 1, "--token", token, "--allow-remote")
	n, empty := c.Nodes[0], c.Add()
	c.Add("--join", n.Address, "--replica")
	c.StartAll()
	testworker.New(t, n.URL(), "ARTIFACT_TOKEN="+token).Do("load", digits, "--depends", "base")

	doc := loadDescription(t)
	doc.Servers = nil
	for _, name := range []string{"Answerer", "Written", "Dropped", "Resolved"} { // these have no Go type to compare
		doc.Components.Schemas[name].Value.AdditionalProperties.Has = new(false)
	}
	router, err := legacy.NewRouter(doc)
	must(t, err)
	in := inspector{t, router, make(chan string, 1000)}
	server := n
	call := func(want int, route, body string, headers ...string) []byte {
		t.Helper()
		method, path, _ := strings.Cut(route, " ")
		status, answer := askThrough(t, in, method, server.URL()+path, body, append([]string{"Authorization", "Bearer " + token}, headers...)...)
		if status != want {
			t.Errorf("%s: %d %.300s, want %d", route, status, answer, want)
		}
		return answer
	}

	api := n.Client(client.WithToken(token), client.WithTransport(in))
	base := sketch(t, "base", 2, "cudnn")
	base.Entries[0].Origin = artifact.Origin{Job: "j", Label: "l", Host: "h", Reason: "r", Traits: map[string]string{"threads": "1"}}
	publish(t, api, base)
	must(t, api.Report(t.Context(), artifact.Tally{Client: "jax", Served: []artifact.Served{{Code: base.Code.Hash, SecondsSaved: 1.5}}}))
	_, err = api.Entries(t.Context(), artifact.OriginFilter{Label: "l"}, 5)
	must(t, err)
	_, _, err = api.ResetEntries(t.Context(), artifact.OriginFilter{Job: "j"}, true)
	must(t, err)
	_, err = api.Run(t.Context(), artifact.Call{Code: "digits", Inputs: []artifact.Tensor{testworker.ReadTensor(t, seven)}})
	must(t, err)
	large := sample.Bytes("large", 2<<20)
	old, edited := sample.Source("old", large), sample.Source("edited", sample.Edited(large, "edit", 0, 1, 1))
	for _, m := range []*sample.Model{old, edited} {
		_, err = api.Publish(t.Context(), m.Publication, m.Open)
		must(t, err)
	}
	_, err = api.SimilarBlobs(t.Context(), []artifact.Blob{edited.Code.Source[0].Blob}, []artifact.Blob{old.Code.Source[0].Blob})
	must(t, err)
	call(http.StatusOK, "GET /v1/blobs/"+edited.Code.Hash.String()+"/patch?base="+old.Code.Hash.String(), "")
	code, err := api.Resolve(t.Context(), "digits")
	must(t, err)
	hash, blob := code.String(), hashOf(emptyProgram).String()
	inference := `{"id":"7","inputs":[{"name":"image","datatype":"FP32","shape":[1,1,8,8],"data":[0` + strings.Repeat(",0", 63) + `]}]}`
	for _, model := range []string{"/v2/models/digits", "/v2/models/digits/versions/1"} {
		call(http.StatusOK, "GET "+model, "")
		call(http.StatusOK, "GET "+model+"/ready", "")
		call(http.StatusOK, "POST "+model+"/infer", inference)
	}
	call(http.StatusNotFound, "GET /v2/models/absent", "")
	for _, step := range [][2]string{
		{"GET /v2"}, {"GET /v2/health/live"}, {"GET /v2/health/ready"},
		{"GET /healthz"}, {"GET /readyz"}, {"GET /metrics"}, {"GET /v1/openapi.yaml"}, {"GET /v1/status"},
		{"POST /v1/report", `{"client":"torch","hits":1,"misses":{"guards":2},"seconds_saved":0.5}`},
		{"GET /v1/codes"}, {"GET /v1/blobs/" + blob}, {"GET /v1/watch?since=1&feed=codes"},
		{"PUT /v1/codes/" + hash + "/strategy", `{"own":"run-only"}`}, {"GET /v1/codes/" + hash},
		{"POST /v1/claim", fmt.Sprintf(`{"subject":%q,"variant":%q,"worker":"w"}`, hash, hash)},
		{"POST /v1/tag", fmt.Sprintf(`{"name":"base","code":%q}`, hash)}, {"POST /v1/rollback", fmt.Sprintf(`{"name":"base","from":%q}`, hash)},
		{"POST /v1/publish/signed", fmt.Sprintf(`{"code":{"hash":%q}}`, hash)}, {"POST /v1/sign", fmt.Sprintf(`{"code":%q}`, hash)},
		{"GET /v1/history?name=base"}, {"POST /v1/untag", `{"name":"base"}`}, {"POST /v1/codes/" + hash + "/remove", `{"dry_run":true}`},
		{"POST /v1/invalidate", `{"roots":[{"kind":"name","to":"cudnn"}]}`},
		{"GET /v1/timeline?ref=digits&at=0"}, {"GET /v1/timeline?ref=" + blob}, {"POST /v1/codes/" + hash + "/reset?all=true"},
		{"PUT /cache/n/k", "value"}, {"GET /cache/n/k?consistency=linearizable"}, {"HEAD /cache/n/k"},
		{"POST /v1/quotas", `[{"namespace":"n","limit":1000}]`}, {"GET /v1/quotas"}, {"GET /v1/space"}, {"GET /v1/objects?namespace=n&prefix=k&from=k&limit=1"},
		{"POST /v1/purge", `{"token":"(admin)","since":"2020-01-01T00:00:00Z","dry_run":true}`}, {"DELETE /cache/n/k"},
		{"POST /v1/tokens", fmt.Sprintf(`{"name":"ci","roles":["write"],"namespaces":["n"],"lifetime":60,"sha256":%q}`, blob)},
		{"GET /v1/tokens"}, {"DELETE /v1/tokens/ci"}, {"GET /v1/audit?after=0"},
		{"POST /v1/expire?age=0s"}, {"POST /v1/verify"}, {"POST /v1/nodes/n3/promote"}, {"POST /v1/leader?id=n1"},
		{"DELETE /v1/nodes/n3?force=true"},
	} {
		call(http.StatusOK, step[0], step[1])
	}
	call(http.StatusPartialContent, "GET /v1/blobs/"+blob, "", "Range", "bytes=3-")
	call(http.StatusNotModified, "GET /v1/blobs/"+blob, "", "If-None-Match", `"`+blob+`"`)
	call(http.StatusPreconditionFailed, "PUT /cache/n/k", "value", "If-Match", "*")
	call(http.StatusNotFound, "GET /cache/n/k", "")
	call(http.StatusUnauthorized, "GET /v1/codes", "", "Authorization", "Bearer wrong")
	call(http.StatusOK, "POST /v1/gc?compact=true", "")
	backup := call(http.StatusOK, "GET /v1/backup", "")
	server = empty
	call(http.StatusOK, "POST /v1/restore", string(backup))

	untried := operations(doc)
	for len(in.passed) > 0 {
		delete(untried, <-in.passed)
	}
	if len(untried) > 0 {
		t.Errorf("no request succeeded for %q", slices.Sorted(maps.Keys(untried)))
	}
}
