package testworker

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// Python returns a command that runs a script with this checkout's Python package. Without Python the test is skipped, except in CI.
func Python(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	if _, err := exec.LookPath("python3"); err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skipf("it needs Python: %v", err)
	}
	_, file, _, _ := runtime.Caller(0)
	command := exec.CommandContext(t.Context(), "python3", args...)
	command.Env = append(os.Environ(), "PYTHONPATH="+filepath.Join(filepath.Dir(file), "../../../python/src"))
	return command
}
