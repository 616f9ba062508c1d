//go:build linux

package native_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/bundle/bundletest"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

const lengthHeader = "Inference-Header-Content-Length"

// send makes a request such as "GET /v2", and returns its status, a space and its body.
func send(t *testing.T, n *testcluster.Node, line string, body io.Reader, headers ...string) string {
	t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, n.URL()+path, body)
	must(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	text, err := io.ReadAll(response.Body)
	must(t, errors.Join(err, response.Body.Close()))
	return fmt.Sprint(response.StatusCode, " ", string(text))
}

func expect(t *testing.T, got string, status int, want string) {
	t.Helper()
	if !strings.HasPrefix(got, fmt.Sprint(status, " ")) || !strings.Contains(got, want) || (status != http.StatusOK) != strings.Contains(got, `{"error":"`) {
		t.Errorf("got %.400q, want %d and %q", got, status, want)
	}
}

func gzipped(t *testing.T, text string) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := io.WriteString(w, text)
	must(t, errors.Join(err, w.Close()))
	return b.Bytes()
}

const (
	inputA = `{"name":"a","datatype":"INT8","shape":[1],"data":[7]}`
	inputB = `{"name":"b","datatype":"INT8","shape":[1],"data":[2]}`
	bothIn = `{"inputs":[` + inputB + `,` + inputA + `]}`
)

func TestInferenceRequestsAsTheyAreSentAndMissent(t *testing.T) {
	t.Parallel()
	c, _ := subtraction(t)
	n := c.Nodes[0]
	const infer = "POST /v2/models/sub/infer"
	with := func(fields string) string { return "{" + fields + "," + bothIn[1:] }
	changeA := func(from, to string) string {
		return strings.Replace(bothIn, inputA, strings.Replace(inputA, from, to, 1), 1)
	}
	for _, test := range []struct {
		body   string
		status int
		want   string
	}{
		{bothIn, 200, `"outputs":[{"name":"v1","datatype":"INT8","shape":[1],"data":[5]},{"name":"v2","datatype":"INT8","shape":[1],"data":[-7]}]}`},
		{changeA(`[1],"data":[7]`, `[1.0],"data":[7e0]`), 200, `"data":[5]`},
		{with(`"id":"NaN \"é\"","parameters":{"priority":1}`), 200, `"id":"NaN \"é\""`},
		{with(`"outputs":[{"name":"v2"}]`), 200, `"outputs":[{"name":"v2","datatype":"INT8","shape":[1],"data":[-7]}]}`},
		{with(`"parameters":{"binary_data_output":true},"outputs":[{"name":"v2","parameters":{"binary_data":false}},{"name":"v1"}]`),
			200, `"data":[-7]},{"name":"v1","datatype":"INT8","shape":[1],"parameters":{"binary_data_size":1}}]}` + "\x05"},

		{with(`"outputs":[{"name":"v3"}]`), 400, `no output \"v3\"; its outputs are [\"v1\" \"v2\"]`},
		{with(`"outputs":[{"name":"v1"},{"name":"v1"}]`), 400, "requested twice"},
		{with(`"outputs":[{"name":"v1","parameters":{"classification":2}}]`), 400, "classification extension is not supported"},
		{with(`"id":4`), 400, "the field id cannot be a JSON number"},
		{strings.NewReplacer(`"a"`, `"x"`, `"b"`, `"y"`).Replace(bothIn), 400, `no input \"y\"`},
		{changeA(`"a"`, `"b"`), 400, "given twice"},
		{`{"inputs":[` + inputA + `]}`, 400, `input \"b\" is missing`},
		{changeA("INT8", "INT16"), 400, "wrong dtype"},
		{changeA("INT8", "BYTES"), 400, `the datatype \"BYTES\" is not one of`},
		{changeA(`[1],"data":[7]`, `[1,1],"data":[[7]]`), 400, "wrong shape"},
		{changeA("[7]", "[7,8]"), 400, "its data has the shape [2]"},
		{changeA("[7]", "[128]"), 400, "element 0 is 128, which int8 cannot hold"},
		{changeA("[1]", `["1"]`), 400, "not a list of up to 64 integers"},
		{changeA("[1]", "[-1]"), 400, "negative"},
		{changeA(`"shape":[1],`, ""), 400, "no shape"},
		{changeA(`,"data":[7]`, ""), 400, "either data or a binary_data_size"},
		{changeA(`"data":[7]`, `"parameters":{"shared_memory_region":"r"}`), 400, "shared memory extensions are not supported"},
		{changeA(`[1],"data":[7]`, `[9000000000],"parameters":{"binary_data_size":9000000000}`), 413, "over the limit of 4294967296 bytes"},
		{`{"inputs":[` + strings.Repeat("{},", 1<<16) + "{}]}", 413, "over 65536 values"},
		{`{"instances":[7]}`, 400, `no list of \"inputs\"`},
		{bothIn[:30], 400, "not valid JSON"},
		{"", 400, "not valid JSON"},
	} {
		expect(t, send(t, n, infer, strings.NewReader(test.body)), test.status, test.want)
	}

	binary := changeA(`"data":[7]`, `"parameters":{"binary_data_size":1}`)
	length := fmt.Sprint(len(binary))
	sendBinary := func(rest, length string) string {
		return send(t, n, infer, strings.NewReader(binary+rest), lengthHeader, length)
	}
	expect(t, sendBinary("\x09", length), 200, `"data":[7]`)
	expect(t, sendBinary("", length), 400, "ends after 0 of its 1 bytes")
	expect(t, sendBinary("\x09\x09", length), 400, "goes on after its tensors")
	expect(t, sendBinary("\x09", "9999"), 400, lengthHeader)
	expect(t, send(t, n, infer, io.MultiReader(strings.NewReader(bothIn))), 200, `"data":[5]`) // chunked

	packed := gzipped(t, binary+"\x09")
	sendPacked := func(encoding string) string {
		return send(t, n, infer, bytes.NewReader(packed), lengthHeader, length, "Content-Encoding", encoding)
	}
	expect(t, sendPacked("gzip"), 200, `"data":[7]`)
	expect(t, sendPacked("br"), 400, "only gzip and deflate")
	packed[len(packed)-6]++
	expect(t, sendPacked("gzip"), 400, "checksum")
	expect(t, send(t, n, "GET /v2/models/sub/config", nil), 400, "there is no route")
}

func TestAModelsNameIsFollowedAndItsVersionsAreItsCodes(t *testing.T) {
	t.Parallel()
	c, w := subtraction(t)
	n := c.Nodes[0]
	infer := func(model string) string {
		return send(t, n, "POST /v2/models/"+model+"/infer", strings.NewReader(bothIn))
	}
	old, err := c.Client().Resolve(t.Context(), "sub")
	must(t, err)
	expect(t, send(t, n, "GET /v2/", nil), 200, `"extensions":["binary_tensor_data"]`)
	expect(t, send(t, n, "GET /v2/models/sub", nil), 200,
		fmt.Sprintf(`"versions":["1","%v"],"platform":"onnx_onnxv1","inputs":[{"name":"a","datatype":"INT8","shape":[1]},`, old))
	for _, model := range []string{"sub", "sub/versions/1", "sub/versions/" + old.Short(), old.String(), old.String()[:5]} {
		expect(t, infer(model), 200, fmt.Sprintf(`"model_version":"%v"`, old))
		expect(t, send(t, n, "GET /v2/models/"+model+"/ready", nil), 200, `"ready":true`)
	}
	for _, model := range []string{"absent", "sub/versions/2"} {
		expect(t, infer(model), 404, "")
		expect(t, send(t, n, "GET /v2/models/"+model+"/ready", nil), 404, "")
	}

	m := onnxtest.New()
	sum := m.Output(m.Op("Add", m.Input("a", artifact.Int8, 1), m.Input("b", artifact.Int8, 1)), artifact.Int8).Save(t)
	w.Do("load", sum, "--name", "sub")
	w.Do("load", sum, "--name", "team/sum é")
	for _, model := range []string{"sub", "sub/versions/1", "team/sum%20é", "team%2Fsum%20é/versions/1"} {
		expect(t, infer(model), 200, `"data":[9]`)
	}
	expect(t, send(t, n, "GET /v2/models/sub", nil), 200, fmt.Sprintf(`","%v"],"platform"`, old))
	expect(t, infer("sub/versions/"+old.String()), 200, `"data":[5]`)
	expect(t, infer("team/sum%20é/versions/"+old.String()), 404, "has no version")
	w.Do("rollback", "sub")
	expect(t, infer("sub"), 200, `"data":[5]`)
	w.Do("rm", "team/sum é")
	expect(t, infer("team/sum%20é"), 404, "")
	expect(t, send(t, n, "GET /v2/models/sub", nil), 200, fmt.Sprintf(`"versions":["1","%v"]`, old))

	// A model is ready while it can be compiled, or has an entry.
	w.Do("reset", "sub", "--all")
	expect(t, send(t, n, "GET /v2/models/sub/ready", nil), 200, "")
	w.Do("strategy", "sub", "run-only")
	expect(t, send(t, n, "GET /v2/models/sub/ready", nil), 400, "has no entry")
	expect(t, infer("sub"), 400, `"reason":"miss"`)

	scrape := send(t, n, "GET /metrics", nil)
	for labels, count := range map[string]int{
		`"sub",status="ok"`: 5, `"sub",status="miss"`: 1, `"team/sum é",status="ok"`: 2,
		`"` + old.Short() + `",status="ok"`: 4, `"other",status="not_found"`: 2,
	} {
		if want := fmt.Sprintf("artifactd_model_call_duration_seconds_count{model=%s} %d\n", labels, count); !strings.Contains(scrape, want) {
			t.Errorf("the metrics lack %s", want)
		}
	}
}

func TestInferenceHasTheLimitsAndIsolationOfARemoteCall(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	n, off := c.Add("--allow-remote", "--remote-workers", "1", "--remote-queue", "0", "--remote-deadline", "10m", "--remote-memory", "64MiB"), c.Add()
	c.StartAll()
	for _, line := range []string{"GET /v2/health/live", "GET /v2/health/ready", "GET /v2", "GET /v2/models/m", "POST /v2/models/m/infer"} {
		expect(t, send(t, off, line, nil), 403, "--allow-remote")
	}

	testworker.New(t, n.URL()).Do("load", bundletest.Build(t, moody))
	const infer = "POST /v2/models/moody/infer"
	ask := func(text string) string {
		header := fmt.Sprintf(`{"parameters":{"seed":5},"inputs":[{"name":"order","datatype":"UINT8","shape":[%d],"parameters":{"binary_data_size":%[1]d}}]}`, len(text)+1)
		return send(t, n, infer, strings.NewReader(header+text+"\x00"), lengthHeader, fmt.Sprint(len(header)))
	}
	expect(t, send(t, n, "GET /v2/models/moody/ready", nil), 200, `"ready":true`)
	expect(t, ask("fault"), 400, "SIGSEGV")
	expect(t, ask("hog 128"), 400, "over the memory limit")
	expect(t, ask("seed"), 200, `"shape":[],"data":[5]`)
	expect(t, send(t, n, infer, bytes.NewReader(gzipped(t, strings.Repeat(" ", 64<<20+1))), "Content-Encoding", "gzip"), 413, "over the limit")

	// A call of /v1/run takes the only worker.
	var hanging sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	defer hanging.Wait()
	defer cancel()
	hanging.Go(func() {
		for ctx.Err() == nil { // it is refused while a probe has the worker
			_, _ = n.Client().Run(ctx, artifact.Call{Code: "moody", Inputs: order("hang")})
		}
	})
	testcluster.Eventually(t, func() error {
		if got := ask("seed"); !strings.HasPrefix(got, `429 {"error":"the daemon is overloaded`) {
			return errors.New(got)
		}
		return nil
	})
}
