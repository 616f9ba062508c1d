package ops_test

import (
	"net/http"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func TestSettingsAndATokenAreReadAsPowerShellWritesThem(t *testing.T) {
	t.Parallel()
	redirected := func(text string) string {
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text + "\r\n")
		must(t, err)
		return writeFile(t, wide)
	}
	const token = "a-token-that-is-long-enough"
	n := testcluster.New(t).Add("--config", redirected("token-file = '"+redirected(token)+"'"))
	n.Start()
	n.WaitReady()
	for given, want := range map[string]int{token: http.StatusOK, "another": http.StatusUnauthorized} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, n.URL()+"/v1/tokens", nil)
		must(t, err)
		request.Header.Set("Authorization", "Bearer "+given)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		if must(t, response.Body.Close()); response.StatusCode != want {
			t.Errorf("the token %q gives %s", given, response.Status)
		}
	}
}

func TestAFileOfTextThatNeverEndsIsRefused(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{{"--token-file", "/dev/zero"}, {"--tls-cert", "/dev/zero", "--tls-key", "/dev/zero"}} {
		output, status := run(t, testcluster.Binary(t, "artifactd"), append(flags, "--data", t.TempDir(), "--listen", "127.0.0.1:0")...)
		if status == 0 || !strings.Contains(output, "/dev/zero is over the limit of 1 MiB") {
			t.Errorf("%q: status %d and %.200q", flags, status, output)
		}
	}
}
