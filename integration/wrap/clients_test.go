//go:build linux && clients

package wrap_test

import (
	"fmt"
	"net"
	"testing"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func TestCompilerCaches(t *testing.T) {
	t.Parallel()
	const token = "a-long-enough-test-token"
	for _, launcher := range []string{"ccache", "sccache"} {
		t.Run(launcher, func(t *testing.T) {
			t.Parallel()
			build := func(env ...string) string {
				m := newMachine(t, append(env, "SCCACHE_IDLE_TIMEOUT=60", "CCACHE_NOHASHDIR=1")...)
				m.write("main.c", "int main(void) { return 0; }\n")
				r := m.wrap("sh", "-ec", launcher+" gcc -c main.c -o main.o; gcc main.o; ./a.out")
				return fmt.Sprintf("%+v, %d warnings", r.counts(t), r.warnings())
			}
			const miss, hit, failed = "{Hits:0 Misses:1}, 0 warnings", "{Hits:1 Misses:0}, 0 warnings", "{Hits:0 Misses:1}, 1 warnings"
			embedded, proxy := "ARTIFACT_DATA="+t.TempDir(), "http_proxy=http://"+testcluster.FreeAddress(t)
			equal(t, "embedded, cold", build(embedded), miss)
			equal(t, "embedded, warm, with a proxy", build(embedded, proxy), hit)

			c := testcluster.Start(t, 1, "--token", token)
			servers := "ARTIFACT_SERVER=" + testcluster.FreeAddress(t) + "," + c.Servers()
			equal(t, "a cluster, cold", build(servers, "ARTIFACT_TOKEN="+token), miss)
			equal(t, "a cluster, warm", build(servers, "ARTIFACT_TOKEN="+token), hit)
			// One machine's local cache, and one address for sccache's server, must not join two scopes.
			_, port, _ := net.SplitHostPort(testcluster.FreeAddress(t))
			shared := []string{servers, "ARTIFACT_TOKEN=" + token, "CCACHE_DIR=" + t.TempDir(), "SCCACHE_DIR=" + t.TempDir(), "SCCACHE_SERVER_PORT=" + port}
			equal(t, "a pull request", build(append(shared, "ARTIFACT_SCOPE=pr,main")...), miss)
			equal(t, "main after it", build(append(shared, "ARTIFACT_SCOPE=main")...), miss)
			equal(t, "another pull request", build(append(shared, "ARTIFACT_SCOPE=pr-2,main")...), hit)
			equal(t, "a refused token", build(servers), failed)
			c.Nodes[0].Kill()
			equal(t, "no cluster", build(servers), failed)
		})
	}
}

func TestSccacheGetsAServerOfItsOwn(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "SCCACHE_IDLE_TIMEOUT=60")
	socket := m.wrap("sh", "-ec", `sccache --start-server >&2; printf %s "$SCCACHE_SERVER_UDS"`).stdout
	if socket == "" || m.with("SCCACHE_SERVER_UDS="+socket).run("sccache", "--stop-server").status == 0 {
		t.Errorf("the server at %q has outlived the job", socket)
	}
}
