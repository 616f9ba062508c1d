// Package teams_test checks that workers of several scopes can share a cluster and a machine, with the real programs.
package teams_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

const root = "the-secret-of-the-whole-cluster"

var must = testcluster.Must

func guarded(t *testing.T) *testcluster.Cluster {
	c := testcluster.New(t)
	c.Add().Env = []string{"ARTIFACTD_TOKEN=" + root}
	c.StartAll()
	return c
}

// A team is a cluster with a token that writes main, and one that writes pr and reads main.
type team struct {
	*testcluster.Cluster
	t        *testing.T
	main, pr string
}

func newTeam(t *testing.T) *team {
	c := guarded(t)
	admin := testworker.New(t, c.Servers(), "ARTIFACT_TOKEN="+root, "ARTIFACT_SCOPE=must-not-leak")
	create := func(args ...string) string {
		return strings.TrimSpace(admin.Do(append([]string{"token", "create", "--role", "write"}, args...)...))
	}
	team := &team{c, t, create("builder", "--scope", "main"), create("pr", "--scope", "pr", "--read-scope", "main,default")}
	create("plain")
	var listed []string
	for line := range strings.Lines(admin.Do("token", "list")) {
		fields := strings.Fields(line)
		listed = append(listed, fields[0]+" "+strings.Join(fields[4:], " "))
	}
	equal(t, "the tokens' scopes", strings.Join(listed[1:], "; "), "builder main -; plain default -; pr pr main, default")
	return team
}

// machine returns two workers that share every folder. Neither names a scope, so their tokens decide.
func (c *team) machine() (main, pr *testworker.Worker) {
	cache := "ARTIFACT_CACHE=" + c.t.TempDir()
	return testworker.New(c.t, c.Servers(), cache, "ARTIFACT_TOKEN="+c.main), testworker.New(c.t, c.Servers(), cache, "ARTIFACT_TOKEN="+c.pr)
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func scalar(value float32) artifact.Tensor {
	return artifact.NewTensor(artifact.Float32, []int64{1}, []float32{value})
}

func times(t *testing.T, factor float32) string {
	m := onnxtest.New()
	return m.Output(m.Op("Mul", m.Input("x", artifact.Float32, 1), m.Const(scalar(factor))), artifact.Float32).Save(t)
}

func TestAPullRequestRunsWarmAndPoisonsNobody(t *testing.T) {
	t.Parallel()
	c := newTeam(t)
	expect := func(w *testworker.Worker, factor float32, flags ...string) {
		t.Helper()
		got := w.StartRun([]artifact.Tensor{scalar(1)}, append(flags, "model", "--run-only")...).Outputs()[0]
		equal(t, fmt.Sprint("the result is ", factor), string(got.Data), string(scalar(factor).Data))
	}
	main, pr := c.machine()
	main.Do("load", times(t, 2), "--name", "model")
	expect(main, 2)
	expect(pr, 2)
	pr.Start("show", "model", "--scope", "default").Expect(1, "model")
	pr.Start("show", "model", "--scope", "other").Expect(1, "does not reach scope other")

	pr.Do("load", times(t, 3), "--name", "model")
	fresh, _ := c.machine()
	expect(fresh, 2)
	expect(pr, 3)

	c.Nodes[0].Kill()
	stale := main.StartRun([]artifact.Tensor{scalar(1)}, "model", "--allow-stale")
	expect(pr, 3, "--allow-stale")
	equal(t, "main's result in an outage", string(stale.Outputs()[0].Data), string(scalar(2).Data))
}

func TestALoadUploadsNothingThatASharedScopeHas(t *testing.T) {
	t.Parallel()
	meter := testcluster.Start(t, 1).Nodes[0].Meter(t)
	w, model := testworker.New(t, meter.URL), onnxtest.Layers(256, 1).Save(t)
	upload := func(scope string) int64 {
		sent, _ := meter.During(func() { w.Do("load", model, "--scope", scope) })
		return sent
	}
	const weights = 256 * 256 * 4
	if first, shared, apart := upload("main"), upload("pr,main"), upload("other"); first < weights || shared > weights/8 || apart < weights {
		t.Errorf("the first load sent %d bytes, one that reads its scope %d, and one that does not %d", first, shared, apart)
	}
}

func TestAnHTTPCacheIsLayered(t *testing.T) {
	t.Parallel()
	c := newTeam(t)
	ask := func(token, method, scopes, body string) string {
		request, err := http.NewRequestWithContext(t.Context(), method, c.Servers()+"/scopes/"+scopes+"/cache/build/key", strings.NewReader(body))
		must(t, err)
		request.SetBasicAuth("x", token)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		defer response.Body.Close()
		if response.StatusCode/100 != 2 {
			return response.Status
		}
		content, err := io.ReadAll(response.Body)
		must(t, err)
		return string(content)
	}
	ask(c.main, http.MethodPut, "main", "good")
	equal(t, "a warm start", ask(c.pr, http.MethodGet, "pr,main", ""), "good")
	ask(c.pr, http.MethodPut, "pr,main", "bad")
	equal(t, "a write to main", ask(c.pr, http.MethodPut, "main", "bad"), "403 Forbidden")
	equal(t, "its own", ask(c.pr, http.MethodGet, "pr,main", ""), "bad")
	equal(t, "main's", ask(c.main, http.MethodGet, "main", ""), "good")

	if _, err := client.New([]string{c.Servers()}, client.WithScope("pr,,main")); err == nil {
		t.Error("the Go client takes a bad list")
	}
	if _, err := client.New([]string{c.Servers() + "/scopes/pr"}); err == nil {
		t.Error("the Go client takes scopes in a server's URL")
	}
}

func TestAFolderIsNeitherUsedNorPublishedByAnotherScope(t *testing.T) {
	t.Parallel()
	c, dir := newTeam(t), t.TempDir()
	job := func(w *testworker.Worker, dir, script string, flags ...string) string {
		t.Helper()
		args := append([]string{"wrap", "--share", "kernels=" + dir}, flags...)
		return strings.Join(strings.Fields(w.Do(append(args, "--", "sh", "-c", `cd "$0"; ls; `+script, dir)...)), " ")
	}
	main, pr := c.machine()
	job(main, dir, "echo 1 > a")
	equal(t, "a warm start", job(pr, dir, "echo 2 > b"), "a")
	equal(t, "main after the pull request", job(main, dir, "echo 3 > c"), "a")
	equal(t, "its own snapshot, although main's is newer", job(pr, dir, ""), "a b")
	job(pr, dir, "echo 4 > unpublished", "--server", testcluster.FreeAddress(t))
	equal(t, "main after an outage", job(main, dir, ""), "a c")
	fresh, _ := c.machine()
	equal(t, "main on another machine", job(fresh, t.TempDir(), ""), "a c")
}

func TestABadVariableStopsAJobWhoseFilesMustBeKeptApart(t *testing.T) {
	t.Parallel()
	server, ran := testcluster.FreeAddress(t), filepath.Join(t.TempDir(), "ran")
	key := strings.TrimSpace(testworker.New(t, "").Do("key", "create", filepath.Join(t.TempDir(), "key")))
	job := func(servers string, variables ...string) *testworker.Process {
		return testworker.New(t, servers, variables...).Start("wrap", "--", "touch", ran)
	}
	for _, variable := range []string{"ARTIFACT_SCOPE=pr,main", "ARTIFACT_TOKEN=artifactd_scoped_A", "ARTIFACT_TRUSTED_KEYS=" + key} {
		job(server, variable, "ARTIFACT_CA=missing").Expect(1, "ARTIFACT_CA")
	}
	job(server+"/scopes/pr,main").Expect(2, "has scopes in its URL")
	if _, err := os.Stat(ran); err == nil {
		t.Error("a job has run")
	}
	job(server, "ARTIFACT_SCOPE=default", "ARTIFACT_CA=missing").Expect(0, "the job runs without the store")
	job("", "ARTIFACT_SCOPE=pr,main", "ARTIFACT_DATA=/dev/null").Expect(0, "the job runs without the store")
}

func TestGoOutputsStayInTheirScope(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 1)
	key := strings.TrimSpace(testworker.New(t, "").Do("key", "create", filepath.Join(t.TempDir(), "key")))
	for name, command := range map[string]string{
		"direct":  `"$0" gocacheprog --scope "$@"`,
		"wrapped": `"$0" wrap --scope "$@" -- env -u ARTIFACT_SCOPE -u ARTIFACT_TRUSTED_KEYS "$0" wrap-gocacheprog`,
	} {
		home, action := t.TempDir(), base64.StdEncoding.EncodeToString([]byte(name))
		// ask stores an output for the action, or with "" looks it up.
		ask := func(scope, store string, flags ...string) string {
			input := fmt.Sprintf(`{"ID":1,"Command":"get","ActionID":%q}`+"\n", action)
			if sum := artifact.Sum([]byte(store)); store != "" {
				input = fmt.Sprintf(`{"ID":2,"Command":"put","ActionID":%q,"OutputID":%q,"BodySize":%d}`+"\n%q\n",
					action, base64.StdEncoding.EncodeToString(sum[:]), len(store), base64.StdEncoding.EncodeToString([]byte(store)))
			}
			program := exec.CommandContext(t.Context(), "sh", append([]string{"-c", command, testcluster.Binary(t, "artifactctl"), scope}, flags...)...)
			program.Env, program.Stdin = []string{"HOME=" + home, "PATH=" + os.Getenv("PATH"), "ARTIFACT_SERVER=" + c.Servers()}, strings.NewReader(input)
			output, err := program.Output()
			must(t, err)
			var answer struct{ DiskPath string }
			must(t, json.Unmarshal([]byte(strings.Split(string(output), "\n")[1]), &answer))
			content, _ := os.ReadFile(answer.DiskPath) // nothing after a miss
			return string(content)
		}
		ask("main", "good")
		equal(t, name+": a warm start", ask("pr,main", ""), "good")
		ask("pr,main", "bad")
		equal(t, name+": main's", ask("main", ""), "good")
		equal(t, name+": the default scope's", ask("default", ""), "")
		equal(t, name+": with trusted keys", ask("main", "", "--trusted-keys", key), "")
	}
}

func TestCompilersKeepNothingInCommonInAScope(t *testing.T) {
	t.Parallel()
	w := testworker.New(t, "", "CCACHE_CONFIGPATH=/dev/null", "SCCACHE_CONF=/dev/null", "SCCACHE_SERVER_UDS=mine")
	for scope, want := range map[string]string{"default": "default mine\n", "pr,main": "pr,main true artifactd\n"} {
		equal(t, "the job's variables", w.Do("wrap", "--scope", scope, "--", "sh", "-c", `s=${SCCACHE_SERVER_UDS#*00}; echo $ARTIFACT_SCOPE $CCACHE_REMOTE_ONLY ${s%-*}`), want)
	}
}
