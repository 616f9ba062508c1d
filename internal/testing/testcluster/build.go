// Package testcluster builds the real binaries and runs nodes on loopback, for
// tests and benchmarks. Everything that it starts ends with the test.
package testcluster

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"

	"github.com/artifactd/artifactd/internal/testing/capped"
)

const module = "github.com/artifactd/artifactd"

var builds sync.Map // name and flags → func() (string, error)

// Binary builds a command of this module, such as "artifactctl", and returns its
// path. It builds once a process, into the ignored bin folder, where the Go tool
// finds an earlier build up to date. Under -race the command has the detector too.
func Binary(t testing.TB, name string, tags ...string) string {
	t.Helper()
	if capped.Race {
		tags = append(tags[:len(tags):len(tags)], "race")
	}
	folder := strings.Join(append([]string{"test"}, tags...), "-")
	once, _ := builds.LoadOrStore(folder+name, sync.OnceValues(func() (string, error) { return build(name, folder, tags) }))
	path, err := once.(func() (string, error))()
	Must(t, err)
	return path
}

func build(name, folder string, tags []string) (string, error) {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return "", fmt.Errorf("finding the module: %w", err)
	}
	dir := filepath.Join(strings.TrimSpace(string(root)), "bin", folder)
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, name+".lock")) // packages are tested side by side
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	path := filepath.Join(dir, name)
	args := []string{"build", "-buildvcs=false", "-o", path, fmt.Sprintf("-race=%t", capped.Race), "-tags", strings.Join(tags, ",")}
	if output, err := exec.Command("go", append(args, module+"/cmd/"+name)...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, output)
	}
	return path, nil
}
