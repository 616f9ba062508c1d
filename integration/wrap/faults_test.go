//go:build linux

package wrap_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/gofrs/flock"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// useEverything builds through the port and adds to a shared folder.
const useEverything = `
import os, pathlib, urllib.error, urllib.request
if url := os.environ.get("ARTIFACT_WRAP_URL"):
    headers = {"Authorization": "Bearer " + os.environ["ARTIFACT_WRAP_TOKEN"]}
    for body in None, b"PK", None, b"PK":
        request = urllib.request.Request(url + "/wrap/cache/sccache/" + os.urandom(4).hex(), body, headers, method="PUT" if body else "GET")
        try:
            urllib.request.urlopen(request)
        except urllib.error.HTTPError as error:
            assert error.code == 404 and not body, error
pathlib.Path("kernels").mkdir(exist_ok=True)
pathlib.Path("kernels/a.so").write_text("a")
print("done")`

func TestAFaultCostsOneWarning(t *testing.T) {
	t.Parallel()
	hold := func(t *testing.T, path string) {
		lock := flock.New(path)
		testcluster.Must(t, lock.Lock())
		t.Cleanup(func() { _ = lock.Close() })
	}
	for name, arrange := range map[string]func(*testing.T, *machine) string{
		"down": func(t *testing.T, _ *machine) string { return "ARTIFACT_SERVER=" + testcluster.FreeAddress(t) },
		"hanging": func(t *testing.T, _ *machine) string {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			testcluster.Must(t, err)
			t.Cleanup(func() { _ = listener.Close() })
			return "ARTIFACT_SERVER=" + listener.Addr().String()
		},
		"full": func(t *testing.T, _ *machine) string {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				http.Error(w, `{"reason": "no_space", "message": "the disk is full"}`, http.StatusInsufficientStorage)
			}))
			t.Cleanup(server.Close)
			return "ARTIFACT_SERVER=" + server.URL
		},
		"refused token": func(t *testing.T, _ *machine) string {
			return "ARTIFACT_SERVER=" + testcluster.Start(t, 1, "--token", "a-long-enough-test-token").Servers()
		},
		"bad server":     func(*testing.T, *machine) string { return "ARTIFACT_SERVER=ftp://127.0.0.1" },
		"no home":        func(*testing.T, *machine) string { return "HOME=" },
		"unusable home":  func(*testing.T, *machine) string { return "HOME=/dev/null" },
		"unusable cache": func(*testing.T, *machine) string { return "ARTIFACT_CACHE=/dev/null" },
		"damaged store": func(_ *testing.T, m *machine) string {
			m.wrap("--data", "store", "true")
			entries, _ := os.ReadDir(m.home + "/store")
			for _, entry := range entries {
				if !entry.IsDir() {
					m.write("store/"+entry.Name(), strings.Repeat("junk", 10_000))
				}
			}
			return "ARTIFACT_DATA=store"
		},
		"locked store": func(t *testing.T, m *machine) string {
			m.write("store/lock", "")
			hold(t, m.home+"/store/lock")
			return "ARTIFACT_DATA=store"
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			r := m.with(arrange(t, m)).wrap("--share", "kernels=kernels", python(t), "-c", useEverything)
			if r.stdout != "done\n" || r.warnings() != 1 {
				t.Errorf("%+v", r)
			}
		})
	}
}
