package ops_test

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func writeFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// run runs a program that should end by itself.
func run(t *testing.T, program string, args ...string) (output string, status int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testcluster.Patience)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	raw, err := command.CombinedOutput()
	if command.ProcessState == nil {
		t.Fatal(err)
	}
	return string(raw), command.ProcessState.ExitCode()
}

func TestFlagsBeatVariablesWhichBeatTheFile(t *testing.T) {
	t.Parallel()
	// As Notepad saves it.
	file := writeFile(t, "\ufeff# A comment\r\nid = 'from-file'\r\nmax-size = \"3MiB\"\r\nlog-format = 'json'\r\nlog-level = 'error'\r\n"+
		"join = []\r\nexpect = 0\r\nreplica = false\r\nscrub-interval = '1h'\r\n")
	n := testcluster.New(t).Add("--config", file)
	n.Env = []string{"ARTIFACTD_LOG_LEVEL=info", "ARTIFACTD_MAX_SIZE=", "ARTIFACTD_MAX_BLOB="} // an empty one is not set
	n.Start()
	n.WaitReady()
	expect(t, n, map[string]float64{"max_size_bytes": 3 << 20, `build_info{node="n1",version="devel"}`: 1})
	n.Stop()
	for line := range strings.Lines(n.Log()) {
		if !json.Valid([]byte(line)) && !strings.HasPrefix(line, "export ARTIFACT_SERVER=") {
			t.Errorf("the log has a line that is not JSON: %s", line)
		}
	}
	n.WaitLog(`"level":"INFO","msg":"listening"`)

	output, status := run(t, testcluster.Binary(t, "artifactd"), "recover", "--config", writeFile(t, "data = '"+n.Dir+"'"))
	if status != 0 || !strings.Contains(output, "cluster of one") {
		t.Errorf("recover did not find the folder in the file: %s", output)
	}
}

func TestABadConfigIsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	for content, want := range map[string]string{
		`max_size = "1GB"`:           `the key "max_size" is unknown; the nearest is "max-size"`,
		"[node]\nid = 'a'":           `the key "node" is unknown`,
		`config = "other.toml"`:      `the key "config" is unknown`,
		`replica = "yes"`:            "replica must be true or false",
		`expect = 2.5`:               "expect must be a whole number",
		`join = ["a", 1]`:            "join must be a list of texts",
		`id = ["a"]`:                 "id must be text",
		`scrub-interval = 5`:         `scrub-interval cannot be "5"`,
		`max-size = "lots"`:          `"lots" is not a size`,
		`log-format = "xml"`:         "is not text or json",
		"id = 'a'\n\nid = 'b'":       "line 3",
		"\ntoken = swordfish":        "line 2",
		`token = ""`:                 "is given, but empty",
		`token-file = ""`:            "is given, but empty",
		`join = ["x:swordfish@a"]`:   "no user or password",
		strings.Repeat("#\n", 1<<20): "over the limit",
	} {
		output, status := run(t, testcluster.Binary(t, "artifactd"), "--data", t.TempDir(), "--listen", "127.0.0.1:0", "--config", writeFile(t, content))
		if status != 2 || !strings.Contains(output, want) || strings.Contains(output, "swordfish") {
			t.Errorf("%.40q: status %d and %q, want 2 and %q", content, status, output, want)
		}
	}
}

func TestTheManualNamesEveryFlagOfTheDaemon(t *testing.T) {
	t.Parallel()
	help, _ := run(t, testcluster.Binary(t, "artifactd"), "--help")
	pages, err := filepath.Glob("../../docs/*/*.md")
	must(t, err)
	var manual []byte
	for _, page := range pages {
		text, err := os.ReadFile(page)
		must(t, err)
		manual = append(manual, text...)
	}
	flags := regexp.MustCompile(`(?m)^ +(--[a-z-]+)`).FindAllStringSubmatch(help, -1)
	for _, m := range flags {
		if !regexp.MustCompile(m[1] + `[^a-z-]`).Match(manual) {
			t.Errorf("no page under docs/ names %s", m[1])
		}
	}
	if len(flags) < 10 {
		t.Errorf("the help has %d flags:\n%s", len(flags), help)
	}
}

func TestVersionAndCompletion(t *testing.T) {
	t.Parallel()
	var scripts string
	for _, name := range []string{"artifactd", "artifactctl"} {
		if output, _ := run(t, testcluster.Binary(t, name), "--version"); output != name+" version devel\n" {
			t.Errorf("%s --version printed %q", name, output)
		}
		if output, status := run(t, testcluster.Binary(t, name), "completion", "csh"); status != 2 {
			t.Errorf("%s completion csh: status %d, %s", name, status, output)
		}
		script, _ := run(t, testcluster.Binary(t, name), "completion", "bash")
		scripts += script
	}
	if _, err := exec.LookPath("bash"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("bash is not installed")
	}
	for line, want := range map[string]string{
		"artifactctl inv":                  "invalidate",
		"artifactctl --json cluster prom":  "promote",
		"artifactctl run digits --run":     "--run-only",
		"artifactctl run digits --input s": "", // left to the shell, which offers files
		"artifactctl --server l":           "",
		"artifactd --log-f":                "--log-format",
		"artifactd reb":                    "rebuild",
	} {
		output, _ := run(t, "bash", "-c", scripts+`COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _${COMP_WORDS[0]}; echo "${COMPREPLY[*]}"`, "bash", line)
		if strings.TrimSpace(output) != want {
			t.Errorf("%q completes to %q, want %q", line, output, want)
		}
	}
}
