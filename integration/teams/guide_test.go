package teams_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// TestTheGuide runs each block of commands in a new shell with an empty cache, as if on a machine of its own.
func TestTheGuide(t *testing.T) {
	t.Parallel()
	guide, err := os.ReadFile("../../docs/guides/teams.md")
	must(t, err)
	examples, err := filepath.Abs("../../examples")
	must(t, err)
	c, dir := guarded(t), t.TempDir()
	must(t, os.Symlink(examples, filepath.Join(dir, "examples")))
	must(t, os.WriteFile(filepath.Join(dir, "admin.token"), []byte(root+"\n"), 0o600))

	wanted := [][]string{
		{"token pr-7, expires"},
		{"digits"},
		{"precompiled: first result", "compiled: first result", "may only read scope main"},
		{"[7] 1,", "precompiled: first result", "signed by"},
	}
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(guide, -1)
	if len(blocks) != len(wanted) {
		t.Fatalf("the guide has %d blocks of commands, and the test knows %d", len(blocks), len(wanted))
	}
	for i, block := range blocks {
		shell := exec.CommandContext(t.Context(), "sh", "-ec", string(block[1]))
		shell.Dir, shell.Env = dir, []string{
			"PATH=" + filepath.Dir(testcluster.Binary(t, "artifactctl")) + ":" + os.Getenv("PATH"),
			"CC=" + os.Getenv("CC"), "HOME=" + t.TempDir(), "ARTIFACT_SERVER=" + c.Servers(),
		}
		output, err := shell.CombinedOutput()
		rest, found := string(output), err == nil
		for _, text := range wanted[i] {
			if found {
				_, rest, found = strings.Cut(rest, text)
			}
		}
		if !found {
			t.Fatalf("%s\ngave %v, and should print %q in turn:\n%s", block[1], err, wanted[i], output)
		}
	}
}
