// Package folders_test shares folders through the real artifactctl and a real node.
package folders_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

// build is a job with a cache in $0. It prints "built" or "cached", or else what is wrong with the cache.
const build = `cd "$0"
if [ -z "$(ls -A)" ]; then
	for k in a b c; do mkdir $k; head -c 600000 /dev/zero | tr '\0' $k > $k/kernel; sleep ${PAUSE:-0}; done
	echo built
elif [ "$(ls -A | xargs) $(cat */kernel | wc -c | xargs)" = "a b c 1800000" ]; then echo cached
else ls -AR; fi`

// A machine is a worker and its folder.
type machine struct {
	*testworker.Worker
	t       *testing.T
	dir     string
	servers string
	cache   string
}

func newMachine(t *testing.T, servers string, env ...string) *machine {
	cache := t.TempDir()
	return &machine{testworker.New(t, servers, append(env, "ARTIFACT_CACHE="+cache)...), t, filepath.Join(t.TempDir(), "cache"), servers, cache}
}

func (m *machine) args(script string) []string {
	return []string{"wrap", "--share", "kernels=" + m.dir, "--", "sh", "-c", script, m.dir}
}

func (m *machine) start(script string) *testworker.Process { return m.Start(m.args(script)...) }

func (m *machine) prints(script, want string) {
	m.t.Helper()
	p := m.start(script)
	if got := p.Expect(0, ""); got != want+"\n" {
		m.t.Fatalf("the job printed %q, not %q\n%s", got, want, p.Log())
	}
}

// failAt runs the build with a fault injected into artifactctl, and returns all that it printed.
func (m *machine) failAt(point, script string) string {
	m.t.Helper()
	command := exec.Command(testcluster.Binary(m.t, "artifactctl", "failpoints"), m.args(script)...)
	command.Env = append(os.Environ(), "ARTIFACT_SERVER="+m.servers, "ARTIFACT_TOKEN=", "ARTIFACT_CACHE="+m.cache, "ARTIFACTD_FAILPOINTS="+point)
	output, _ := command.CombinedOutput()
	if !strings.Contains(string(output), "failpoint folder.") {
		m.t.Fatalf("%s was not reached:\n%s", point, output)
	}
	return string(output)
}

func startNode(t *testing.T) string {
	t.Parallel()
	return testcluster.Start(t, 1).Servers()
}

func TestEightColdWorkersBuildOnce(t *testing.T) {
	servers := startNode(t)
	var jobs []*testworker.Process
	for range 8 {
		jobs = append(jobs, newMachine(t, servers, "PAUSE=0.3").start(build))
	}
	var all string
	for _, job := range jobs {
		all += job.Expect(0, "")
	}
	if strings.Count(all, "built\n") != 1 || strings.Count(all, "cached\n") != 7 {
		t.Errorf("the jobs printed:\n%s", all)
	}
}

func TestAWorkerKilledWhileItPublishesHarmsNobody(t *testing.T) {
	servers := startNode(t)
	killed := newMachine(t, servers)
	killed.failAt("folder.upload=crash@3", build)
	newMachine(t, servers).prints(`ls -A "$0"; echo empty`, "empty") // once the dead worker's lease has expired

	killed.prints(build, "cached") // and publishes what it could not
	newMachine(t, servers).prints(build, "cached")
}

func TestAKilledBuildersFilesAreNotTheUsers(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "")
	m.start(`mkdir "$0/a"; echo half > "$0/a/kernel"; sleep 1; kill -9 $PPID`).Status()
	m.prints(`rm -r "$0/a"; `+build, "built")
	testcluster.Must(t, os.RemoveAll(m.dir))
	m.prints(build, "cached")
}

func TestAnInterruptedRestoreLeavesAllOrNothing(t *testing.T) {
	servers := startNode(t)
	newMachine(t, servers).prints(build, "built")
	for _, point := range []string{"folder.write=crash@2", "folder.move=crash@2", "folder.installed=crash"} {
		m := newMachine(t, servers)
		m.failAt(point, build)
		m.prints(build, "cached")
	}
	for _, point := range []string{"folder.write=full@2", "folder.move=full@2"} {
		if output := newMachine(t, servers).failAt(point, build); !strings.Contains(output, "no space left") || !strings.Contains(output, "\nbuilt\n") {
			t.Errorf("with %s, wrap printed:\n%s", point, output)
		}
	}
}

func TestAServerPublishesWhileItRuns(t *testing.T) {
	servers := startNode(t)
	m := newMachine(t, servers)
	server := m.start(build + "\nexec sleep 120")
	testcluster.Eventually(t, func() error {
		if !strings.Contains(m.Do("ls"), "folder/kernels") {
			return errors.New("nothing is published")
		}
		return nil
	})
	newMachine(t, servers, "ARTIFACT_WAIT=0").prints(build, "cached")
	testcluster.Must(t, server.Process.Signal(syscall.SIGTERM))
	server.Status()
}

func TestAWorkerGetsOnlyItsOwnKindsFiles(t *testing.T) {
	servers := startNode(t)
	withGPU := func(model string, env ...string) *machine {
		bin := t.TempDir()
		testcluster.Must(t, os.WriteFile(filepath.Join(bin, "nvidia-smi"), fmt.Appendf(nil, "#!/bin/sh\necho %s\n", model), 0o755))
		return newMachine(t, servers, append(env, "PATH="+bin+":"+os.Getenv("PATH"), "CUDA_VISIBLE_DEVICES=0")...)
	}
	if _, err := os.Stat("/proc/driver/nvidia"); err == nil {
		t.Skip("a real driver is asked before the stand-in")
	}
	withGPU("H100").prints(build, "built")
	withGPU("H100", testworker.NoCC).prints(build, "cached")
	withGPU("L4").prints(build, "built")
}

func TestInvalidatingAFolderRebuildsIt(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "") // with the embedded store
	m.prints(build, "built")
	testcluster.Must(t, os.RemoveAll(m.dir))
	m.prints(build, "cached")
	m.Do("invalidate", "folder/kernels")
	m.prints(build, "built")
}

func TestAServerThatEndsWellAfterSIGTERMPublishesNoHalfFile(t *testing.T) {
	servers := startNode(t)
	newMachine(t, servers).prints(`trap 'echo half > "$0/kernel"; echo stopped; exit 0' TERM; kill $PPID; while :; do sleep 0.05; done`, "stopped")
	newMachine(t, servers).prints(build, "built")
}

func TestAFolderThatIsLargerThanTheStoreEvictsNothing(t *testing.T) {
	t.Parallel()
	servers := testcluster.Start(t, 1, "--max-size", "1MiB").Servers()
	job := newMachine(t, servers).start(build)
	job.Expect(0, "larger than the store's --max-size")
}
