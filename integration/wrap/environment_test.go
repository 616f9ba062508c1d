//go:build linux

package wrap_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// environment returns the variables of a wrapped command.
func (m *machine) environment(args ...string) map[string]string {
	m.t.Helper()
	variables := map[string]string{}
	for line := range strings.Lines(m.wrap(append(args, "env")...).stdout) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		variables[name] = value
	}
	return variables
}

func TestFlagsReachTheJob(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ARTIFACT_TOKEN=old", "ARTIFACT_ALLOW_STALE=1")
	got := m.environment(strings.Fields("--token new --data d --cache c --precompile --allow-stale=false --job j --depends a --depends b --wait 1.5m")...)
	for name, want := range map[string]string{
		"TOKEN": "new", "DATA": m.home + "/d", "CACHE": m.home + "/c", "PRECOMPILE": "1", "ALLOW_STALE": "0", "JOB": "j", "DEPENDS": "a,b", "WAIT": "90",
	} {
		equal(t, name, got["ARTIFACT_"+name], want)
	}
	equal(t, "a duration in the variable", m.with("ARTIFACT_WAIT=5m").environment()["ARTIFACT_WAIT"], "300")
	m.write("serve.py", "#!/bin/sh\nenv")
	equal(t, "the default job", m.environment("./serve.py")["ARTIFACT_JOB"], "serve.py")
}

func TestTheUsersSettingsStay(t *testing.T) {
	t.Parallel()
	own := []string{"CCACHE_REMOTE_STORAGE=file:/x", "SCCACHE_BUCKET=b", "GOCACHEPROG=", "ARTIFACT_ENABLE="}
	got := newMachine(t, append(own, "PYTHONPATH=a::b")...).environment()
	for _, variable := range own {
		name, value, _ := strings.Cut(variable, "=")
		equal(t, name, got[name], value)
	}
	_, theirs, _ := strings.Cut(got["PYTHONPATH"], ":")
	equal(t, "PYTHONPATH", theirs, "a::b")
	equal(t, "sccache", got["SCCACHE_WEBDAV_ENDPOINT"]+got["SCCACHE_SERVER_UDS"], "")

	m := newMachine(t)
	m.write(".config/ccache/ccache.conf", "max_size = 1G\nremote_storage = file:/x\n")
	m.write(".config/sccache/config", "[cache.redis]\n")
	m.write(".config/go/env", "GOCACHEPROG=mine\n")
	got = m.environment()
	equal(t, "with files", got["CCACHE_REMOTE_STORAGE"]+got["SCCACHE_WEBDAV_ENDPOINT"]+got["GOCACHEPROG"], "")
}

func TestAnInnerWrapTakesOver(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	got := m.environment(m.ctl, "wrap")
	for _, name := range []string{"CCACHE_REMOTE_STORAGE", "SCCACHE_WEBDAV_ENDPOINT"} {
		equal(t, name, strings.HasPrefix(got[name], got["ARTIFACT_WRAP_URL"]+"/"), true)
	}
	equal(t, "folders on PYTHONPATH", strings.Count(got["PYTHONPATH"], ":")+1, 1)
}

func TestThePortNeedsItsToken(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	j := m.start(m.ctl, "wrap", "sh", "-c", "echo $ARTIFACT_WRAP_URL $ARTIFACT_WRAP_TOKEN; cat")
	url, token, _ := strings.Cut(j.next(), " ")
	for token, want := range map[string]int{token: http.StatusOK, "other": http.StatusUnauthorized} {
		request, _ := http.NewRequest(http.MethodGet, url+"/healthz", nil)
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := http.DefaultClient.Do(request)
		testcluster.Must(t, err)
		response.Body.Close()
		equal(t, "the status", response.StatusCode, want)
	}
	j.input.Close()
	j.wait()
}
