//go:build linux

package wrap_test

import (
	"os"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func TestGo(t *testing.T) {
	t.Parallel()
	store := "ARTIFACT_DATA=" + t.TempDir()
	project := func() *machine {
		m := newMachine(t, store, "GOFLAGS=-trimpath", "GOTOOLCHAIN=local", "TEST_TELEMETRY_DIR=/dev/null")
		m.write("go.mod", "module example\n\ngo 1.24\n")
		m.write("example.go", "package example\n\nfunc F() {}\n")
		return m
	}
	compiles := func(r result) bool { return strings.Contains(r.stderr, "/compile ") }

	first := project()
	equal(t, "it compiles at first", compiles(first.run("go", "build", "-x")), true)
	equal(t, "it compiles what GOCACHE has", compiles(first.wrap("go", "build", "-x")), false)
	equal(t, "in a scope, where another's build may have filled GOCACHE", compiles(first.wrap("--scope", "main", "go", "build", "-x")), true)

	second := project()
	program, err := os.ReadFile(second.ctl)
	testcluster.Must(t, err)
	second.write("it's here/artifactctl", string(program))
	second.ctl = second.home + "/it's here/artifactctl"
	r := second.with("ARTIFACT_CACHE=/dev/null").wrap("go", "build", "-x")
	equal(t, "another machine compiles", compiles(r), false)
	equal(t, "its counts", r.counts(t), counts{Hits: 1})
}
