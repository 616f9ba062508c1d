package native

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func libraryOf(t *testing.T, source string) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), "library.so")
	cc := exec.CommandContext(t.Context(), "cc", "-shared", "-fPIC", "-x", "c", "-o", path, "-")
	cc.Stdin = strings.NewReader(source)
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestAReusedDescriptorDoesNotNameTheOldLibrary(t *testing.T) {
	first, second := libraryOf(t, "int first;"), libraryOf(t, "int second;")
	old, err := Open(first)
	if err != nil {
		t.Fatal(err)
	}
	unix.Close(old.image.fd) // as a daemon does after a fork
	library, err := Open(second)
	if err != nil {
		t.Fatal(err)
	}
	defer library.Close()
	if library.image.fd != old.image.fd {
		t.Fatalf("descriptor %d was not reused", old.image.fd)
	}
	if library.Symbol("second") == 0 || library.Symbol("first") != 0 {
		t.Error("the loader gave the old library")
	}
}
