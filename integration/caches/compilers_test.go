//go:build clients

package caches_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// compileC builds a program through a compiler cache, and runs it. Even versions are too large to lie in the database.
func (p *project) compileC(launcher string, version int) {
	p.t.Helper()
	p.write("main.c", "#include <stdio.h>\nconst char noise[] = \"%x\";\nint main(void) { printf(\"%d\"); }\n",
		noise(byte(version), (1-version%2)*100_000), version)
	must(p.t, os.RemoveAll(filepath.Join(p.dir, "main.o")))
	p.run(launcher, "gcc", "-c", "main.c", "-o", "main.o")
	p.run("gcc", "main.o", "-o", "main")
	if got := p.run("./main"); got != fmt.Sprint(version) {
		p.t.Fatalf("version %d prints %q", version, got)
	}
}

// locate fills in a node's addresses.
func locate(setting string, n *testcluster.Node) string {
	return strings.NewReplacer("{http}", n.Address, "{redis}", redisAddress(n)).Replace(setting)
}

func TestCcache(t *testing.T) {
	t.Parallel()
	for name, storage := range map[string]string{
		"subdirs": "http://{http}/cache/ccache",
		"flat":    "http://user:secret@{http}/cache/ccache|layout=flat",
		"bazel":   "http://{http}/cache/ccache|layout=bazel|bearer-token=secret",
		"redis":   "redis://user:secret@{redis}/1",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			project := newProject(t)
			shareAndSurvive(t, start(t, 3), func(through *testcluster.Node, version int) bool {
				p := project.with("CCACHE_DIR="+t.TempDir(), "CCACHE_REMOTE_STORAGE="+locate(storage, through)+"|connect-timeout=10000")
				p.compileC("ccache", version)
				return strings.Contains(p.run("ccache", "--print-stats"), "remote_storage_hit\t1\n")
			})
		})
	}
}

func TestCcacheGivesItsTokenAsDocumented(t *testing.T) {
	t.Parallel()
	const token = "a-long-enough-test-token"
	n := start(t, 1, "--token", token).Nodes[0]
	version := 1
	for storage, stores := range map[string]bool{
		"http://x:TOKEN@{http}/cache/ccache": true,
		"redis://TOKEN@{redis}":              true,
		"redis://:TOKEN@{redis}":             false, // ccache sends no password
	} {
		setting := strings.ReplaceAll(locate(storage, n), "TOKEN", token) + "|connect-timeout=10000"
		p := newProject(t, "CCACHE_DIR="+t.TempDir(), "CCACHE_REMOTE_STORAGE="+setting)
		version += 2
		p.compileC("ccache", version)
		if stats := p.run("ccache", "--print-stats"); strings.Contains(stats, "remote_storage_write\t0\n") == stores {
			t.Errorf("%s: storing should be %t:\n%s", storage, stores, stats)
		}
	}
	for _, storage := range []string{"https://{http}/cache/ccache", "rediss://{redis}"} {
		p := newProject(t, "CCACHE_DIR="+t.TempDir(), "CCACHE_REMOTE_STORAGE="+locate(storage, n))
		p.write("main.c", "int n;\n")
		if output, err := p.command("ccache", "gcc", "-c", "main.c").CombinedOutput(); err == nil || !strings.Contains(string(output), "unknown remote storage scheme") {
			t.Errorf("%s: %v: %s", storage, err, output)
		}
	}
}

func TestSccache(t *testing.T) {
	t.Parallel()
	for name, storage := range map[string]string{
		"webdav": "SCCACHE_WEBDAV_ENDPOINT=http://{http}/cache/sccache SCCACHE_WEBDAV_TOKEN=secret",
		"redis":  "SCCACHE_REDIS_ENDPOINT=redis://{redis} SCCACHE_REDIS_PASSWORD=secret SCCACHE_REDIS_EXPIRATION=3600",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, port, _ := strings.Cut(testcluster.FreeAddress(t), ":")
			project := newProject(t, "SCCACHE_SERVER_PORT="+port, "SCCACHE_IDLE_TIMEOUT=120", "SCCACHE_DIR="+t.TempDir())
			t.Cleanup(func() { _ = project.command("sccache", "--stop-server").Run() })
			var connected *testcluster.Node
			shareAndSurvive(t, start(t, 3), func(through *testcluster.Node, version int) bool {
				p := project.with(strings.Fields(locate(storage, through))...)
				if through != connected { // its server keeps no cache, and starts only if the store answers
					_ = p.command("sccache", "--stop-server").Run()
					p.run("sccache", "--start-server")
					connected = through
				}
				p.run("sccache", "--zero-stats")
				p.compileC("sccache", version)
				hit := false
				testcluster.Eventually(t, func() error { // it uploads after the compiler has returned
					stats := p.run("sccache", "--show-stats", "--stats-format=json")
					if hit = strings.Contains(stats, `"cache_hits":{"counts":{"C/C++":1}`); hit || regexp.MustCompile(`"cache_write(s|_errors)":1`).MatchString(stats) {
						return nil
					}
					return fmt.Errorf("sccache has not tried to upload: %s", stats)
				})
				return hit
			})
		})
	}
}

func TestGoLinksAProgramFromAnotherMachinesPackages(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	p := goProject(t, "")
	p.write("main.go", "package main\n\nfunc main() { print(\"linked\") }\n")
	for i, node := range c.Nodes[:2] {
		output := p.onNewMachine(node.URL()).run("go", "run", "-x", ".")
		if compiled := strings.Contains(output, "/compile "); compiled != (i == 0) || !strings.Contains(output, "linked") || strings.Contains(output, "warning") {
			t.Fatalf("build %d printed:\n%s", i+1, output[max(len(output)-2000, 0):])
		}
	}
}
