//go:build linux

package native_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/format/npy"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

// subtraction starts a node that has the code "sub". Its outputs are v1 = a - b and v2 = -a.
func subtraction(t *testing.T) (*testcluster.Cluster, *testworker.Worker) {
	m := onnxtest.New()
	a, b := m.Input("a", artifact.Int8, 1), m.Input("b", artifact.Int8, 1)
	m.Output(m.Op("Sub", a, b), artifact.Int8).Output(m.Op("Neg", a), artifact.Int8)
	c := testcluster.Start(t, 1, "--allow-remote")
	w := testworker.New(t, c.Servers())
	w.Do("load", m.Save(t), "--name", "sub")
	return c, w
}

func oneByte(value int8) artifact.Tensor {
	return artifact.NewTensor(artifact.Int8, []int64{1}, []int8{value})
}

// namings are the names of two tensors, 7 and then 2, with a - b or the error that follows.
var namings = []struct {
	first, second string
	difference    int8
	refusal       string
}{
	{"a", "b", 5, ""},
	{"b", "a", -5, ""},
	{"", "", 5, ""},
	{"y", "x", 5, ""},
	{"", "x", 5, ""},
	{"b", "", 0, "name all of them or none"},
	{"x", "b", 0, "name all of them or none"},
	{"b", "b", 0, "is given twice"},
}

func TestTheRouteBindsTensorsByName(t *testing.T) {
	t.Parallel()
	c, _ := subtraction(t)
	post := func(body string) (int, string) {
		response, err := http.Post(c.Nodes[0].URL()+"/v1/run", "", strings.NewReader(body))
		must(t, err)
		text, err := io.ReadAll(response.Body)
		must(t, errors.Join(err, response.Body.Close()))
		return response.StatusCode, string(text)
	}
	const tensor = `{"name":%q,"dtype":"int8","shape":[1]}`
	for _, n := range namings {
		status, want := http.StatusUnprocessableEntity, n.refusal
		if n.refusal == "" {
			status, want = http.StatusOK, fmt.Sprintf(tensor+","+tensor+"]}\n%s", "v1", "v2", oneByte(n.difference).Data)
		}
		got, text := post(fmt.Sprintf(`{"code":"sub","tensors":[`+tensor+","+tensor+"]}\n\x07\x02", n.first, n.second))
		if got != status || !strings.Contains(text, want) {
			t.Errorf("%+v: got %d %q", n, got, text)
		}
	}
	if _, text := post(fmt.Sprintf(`{"code":"sub","tensors":[`+tensor+"]}\n\x07", "b")); !strings.Contains(text, `input \"a\" is missing`) {
		t.Errorf("b alone: got %q", text)
	}
}

func TestTheClientBindsByNameEvenForADaemonThatIgnoresNames(t *testing.T) {
	t.Parallel()
	c, _ := subtraction(t)
	node, err := url.Parse(c.Nodes[0].URL())
	must(t, err)
	ignoring := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		body, _ := io.ReadAll(r.In.Body)
		r.SetURL(node)
		r.Out.Body = io.NopCloser(strings.NewReader(strings.ReplaceAll(string(body), `"name"`, `"none"`)))
	}})
	defer ignoring.Close()
	throughProxy, err := client.New([]string{ignoring.URL})
	must(t, err)
	for _, daemon := range []*client.Client{c.Client(), throughProxy} {
		call := artifact.Call{Code: "sub", Inputs: []artifact.Tensor{oneByte(7), oneByte(2)}}
		for _, n := range namings {
			if call.InputNames = []string{n.first, n.second}; n.first+n.second == "" {
				call.InputNames = nil
			}
			answer, err := daemon.Run(t.Context(), call)
			switch {
			case n.refusal != "":
				if !errors.Is(err, artifact.RunFailed) || !strings.Contains(err.Error(), n.refusal) {
					t.Errorf("%+v: got %v", n, err)
				}
			case err != nil || int8(answer.Outputs[0].Data[0]) != n.difference || !slices.Equal(answer.OutputNames, []string{"v1", "v2"}):
				t.Errorf("%+v: got %+v, %v", n, answer, err)
			}
		}
	}
}

func TestRunBindsFilesByTheNamesThatTheyHold(t *testing.T) {
	t.Parallel()
	_, w := subtraction(t)
	pb := func(name string, value int8) string {
		path := filepath.Join(t.TempDir(), "input.pb")
		must(t, os.WriteFile(path, onnxtest.Tensor(name, oneByte(value)), 0o644))
		return path
	}
	check := func(difference int8, refusal string, args ...string) {
		t.Helper()
		if run := w.StartRun(nil, append([]string{"sub"}, args...)...); refusal != "" {
			run.Expect(1, refusal)
		} else if got := int8(run.Outputs()[0].Data[0]); got != difference {
			t.Errorf("%q gives %d, want %d", args, got, difference)
		}
	}
	for _, n := range namings {
		check(n.difference, n.refusal, "--input", pb(n.first, 7), "--input", pb(n.second, 2))
	}
	check(-5, "", "--input", pb("b", 7), "--input", pb("a", 2), "--remote")
	check(5, "", "--input", "a="+pb("b", 7), "--input", "b="+pb("a", 2))
	check(-5, "", "--input", pb("b", 7), "--input", "a="+pb("", 2))
	check(-5, "", "--input", pb("x", 7), "--input", "a="+pb("", 2))
	check(0, `"a" is given twice`, "--input", pb("a", 7), "--input", "a="+pb("", 2))
	check(0, `"a" is missing`, "--input", pb("b", 7))

	nameless, err := os.Create(filepath.Join(t.TempDir(), "input.npy"))
	must(t, err)
	must(t, errors.Join(npy.Encode(nameless, oneByte(2)), nameless.Close()))
	check(0, "name all of them or none", "--input", pb("b", 7), "--input", nameless.Name())
}
