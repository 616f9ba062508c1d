package ops_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// With no engine to run them, these tests start real nodes with the settings in
// the files. Only addresses and folders are replaced.

func deployed(t *testing.T, path string) []byte {
	content, err := os.ReadFile("../../deploy/" + path)
	must(t, err)
	return content
}

func TestTheSystemdUnitsSettingsStartANode(t *testing.T) {
	t.Parallel()
	const token = "a-token-for-this-test-alone"
	config := strings.ReplaceAll(string(deployed(t, "systemd/artifactd.toml")), "/etc/artifactd/token", writeFile(t, token+"\n"))
	command := regexp.MustCompile(`(?m)^ExecStart=\S+/artifactd (.*)`).FindSubmatch(deployed(t, "systemd/artifactd.service"))
	flags := strings.Fields(strings.ReplaceAll(string(command[1]), "/etc/artifactd/artifactd.toml", writeFile(t, config)))
	c := testcluster.New(t)
	n := c.Add(flags...)
	c.StartAll()
	if status, _ := ask(t, http.MethodGet, n.URL()+"/v1/status", ""); status != http.StatusUnauthorized {
		t.Errorf("a request without the token got %d", status)
	}
	_, err := n.Client(client.WithToken(token)).Status(t.Context())
	must(t, err)
	n.Stop()

	help, _ := run(t, testcluster.Binary(t, "artifactd"), "--help")
	for _, key := range regexp.MustCompile(`(?m)^# ([a-z-]+) = `).FindAllStringSubmatch(config, -1) {
		if !strings.Contains(help, "--"+key[1]+" ") {
			t.Errorf("the example key %s is not a flag", key[1])
		}
	}
}

// restarts reports whether systemd starts the unit again after an exit status, or -1 for a signal.
func restarts(t *testing.T, status int) bool {
	unit := deployed(t, "systemd/artifactd.service")
	final := regexp.MustCompile(`(?m)^RestartPreventExitStatus=(.*)`).FindSubmatch(unit)[1]
	return bytes.Contains(unit, []byte("\nRestart=on-failure\n")) && status != 0 && !slices.Contains(strings.Fields(string(final)), fmt.Sprint(status))
}

func TestTheSystemdUnitRestartsACrashButNotAWrongConfiguration(t *testing.T) {
	t.Parallel()
	n := testcluster.New(t).Add()
	n.Wrapper = []string{"sh", "-c", `ulimit -c 0 && exec "$@"`, "sh"}
	// Go's runtime ends the process after these as it does after a panic or a fatal error.
	for _, signal := range []syscall.Signal{syscall.SIGSEGV, syscall.SIGABRT} {
		n.Start()
		n.WaitReady()
		n.Signal(signal)
		if status := n.Wait(); !restarts(t, status) {
			t.Errorf("after a crash (%v) the status is %d, and the node stays down", signal, status)
		}
	}
	n.WaitLog("goroutine 1 ")

	absent := filepath.Join(t.TempDir(), "absent")
	for _, flags := range [][]string{
		{"--max-size", "lots"}, {"--config", absent}, {"--token-file", absent}, {"--tls-cert", absent, "--tls-key", absent},
	} {
		output, status := run(t, testcluster.Binary(t, "artifactd"), append(flags, "--data", t.TempDir(), "--listen", "127.0.0.1:0")...)
		if status != 2 || restarts(t, status) {
			t.Errorf("%s: status %d, and %s", flags, status, output)
		}
	}
}

type probe struct {
	Get struct{ Path string } `yaml:"httpGet"`
}

type statefulSet struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     struct {
		ServiceName string `yaml:"serviceName"`
		Replicas    int
		Template    struct {
			Spec struct {
				Containers []struct {
					Env       []struct{ Name, Value string }
					Startup   probe `yaml:"startupProbe"`
					Liveness  probe `yaml:"livenessProbe"`
					Readiness probe `yaml:"readinessProbe"`
				}
			}
		}
	}
}

func TestTheImageAndStatefulSetsSettingsFormACluster(t *testing.T) {
	t.Parallel()
	const token = "a-token-for-this-test-alone"
	var set statefulSet
	for documents := yaml.NewDecoder(bytes.NewReader(deployed(t, "kubernetes/artifactd.yaml"))); set.Kind != "StatefulSet"; {
		must(t, documents.Decode(&set))
	}
	container := set.Spec.Template.Spec.Containers[0]
	c := testcluster.New(t)
	var dns []string
	for i := range set.Spec.Replicas {
		n := c.Add()
		n.ID = fmt.Sprint(set.Metadata.Name, "-", i)
		dns = append(dns, n.ID+"."+set.Spec.ServiceName+":7420", n.Address)
	}
	help, _ := run(t, testcluster.Binary(t, "artifactd"), "--help")
	for _, n := range c.Nodes {
		for _, m := range regexp.MustCompile(`(?m)^ENV (.*)`).FindAllSubmatch(deployed(t, "Dockerfile"), -1) {
			n.Env = append(n.Env, string(m[1]))
		}
		for _, v := range container.Env {
			value := map[string]string{"ARTIFACTD_ID": n.ID, "ARTIFACTD_TOKEN": token}[v.Name] + strings.ReplaceAll(v.Value, "$(ARTIFACTD_ID)", n.ID)
			if value = strings.NewReplacer(dns...).Replace(value); strings.Contains(value, ":7420") {
				t.Fatalf("%s names a host that is no pod: %s", v.Name, value)
			}
			n.Env = append(n.Env, v.Name+"="+value)
		}
		for _, v := range n.Env {
			if name, _, _ := strings.Cut(v, "="); name != "GOMEMLIMIT" && !strings.Contains(help, "[$"+name+"]") { // Go's runtime reads that one
				t.Errorf("artifactd does not read %s", name)
			}
		}
	}
	c.StartAll()
	status, err := c.Client(client.WithToken(token)).Status(t.Context())
	if must(t, err); len(status.Nodes) != 3 || status.Leader == "" {
		t.Errorf("the cluster is %+v", status)
	}
	for _, p := range []probe{container.Startup, container.Liveness, container.Readiness} {
		if status, answer := ask(t, http.MethodGet, c.Nodes[0].URL()+p.Get.Path, ""); status != http.StatusOK {
			t.Errorf("the probe of %q got %d %s", p.Get.Path, status, answer)
		}
	}
}
