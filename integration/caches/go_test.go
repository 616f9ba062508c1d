package caches_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func goProject(t *testing.T, flags string) *project {
	program := fmt.Sprintf("%q gocacheprog %s", testcluster.Binary(t, "artifactctl"), flags)
	p := newProject(t, "GOCACHEPROG="+program, "GOFLAGS=", "GOWORK=off", "ARTIFACT_DATA="+t.TempDir())
	p.write("go.mod", "module example\n\ngo 1.24\n")
	return p
}

// onNewMachine gives a project empty caches.
func (p *project) onNewMachine(server string) *project {
	return p.with("ARTIFACT_SERVER="+server, "ARTIFACT_CACHE="+p.t.TempDir(), "GOCACHE="+p.t.TempDir())
}

// compileGo builds a package that imports nothing, and checks the archive once the go command has ended.
func (p *project) compileGo(version int) (archive string, hit bool) {
	p.t.Helper()
	marker := fmt.Sprint("version-", version)
	p.write("example.go", "package example\n\nfunc Version() string { return %q }\n", marker)
	output := strings.TrimSpace(p.run("go", "list", "-x", "-export", "-f", "archive {{.Export}}"))
	_, archive, _ = strings.Cut(output, "archive ")
	archive, _, _ = strings.Cut(archive, "\n")
	if data, err := os.ReadFile(archive); err != nil || !strings.Contains(string(data), marker) {
		p.t.Fatalf("the archive lacks %s (%v):\n%s", marker, err, output)
	}
	return archive, !strings.Contains(output, "/compile ")
}

func TestGo(t *testing.T) {
	t.Parallel()
	p := goProject(t, "")
	shareAndSurvive(t, start(t, 3), func(through *testcluster.Node, version int) bool {
		_, hit := p.onNewMachine(through.URL()).compileGo(version)
		return hit
	})
}

func TestGoKeepsOutputsOnTheMachineAndReplacesDamagedOnes(t *testing.T) {
	t.Parallel()
	p := goProject(t, "").onNewMachine("")
	archive, _ := p.compileGo(1)
	if _, hit := p.compileGo(1); !hit {
		t.Error("a second build compiled again")
	}
	data, err := os.ReadFile(archive)
	must(t, err)
	must(t, os.WriteFile(archive, []byte(strings.ReplaceAll(string(data), "version-1", "version-9")), 0o600))
	if _, hit := p.compileGo(1); hit {
		t.Error("a damaged output was used")
	}
}

func TestGoSharesOnlyWhereItIsTold(t *testing.T) {
	t.Parallel()
	server := start(t, 1).Servers()
	p := goProject(t, "")
	for _, step := range []struct {
		flags string
		hit   bool
	}{{"--read-only", false}, {"", false}, {"--read-only", true}, {"--namespace other", false}} {
		if _, hit := p.with(goProject(t, step.flags).env...).onNewMachine(server).compileGo(1); hit != step.hit {
			t.Errorf("with %q, hit is %t", step.flags, hit)
		}
	}
}
