package embedded_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/sample"
)

func TestALeaseEndsWithItsHoldersFilesAndLeavesTheDatabaseAlone(t *testing.T) {
	dir := t.TempDir()
	first, second := open(t, dir), open(t, dir)
	revision := publish(t, first, sample.New("m"))
	database := func() []byte {
		data, err := os.ReadFile(filepath.Join(dir, storeapi.DatabaseFile))
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	want := func(holder string) func(artifact.Lease, error) {
		return func(got artifact.Lease, err error) {
			t.Helper()
			if got != (artifact.Lease{Holder: holder, Revision: revision}) || err != nil {
				t.Fatalf("got %+v, %v; want holder %q at revision %d", got, err, holder, revision)
			}
		}
	}
	before := database()
	want("a")(first.Claim(t.Context(), artifact.Claim{Worker: "a"}))
	want("a")(first.Claim(t.Context(), artifact.Claim{Worker: "c"}))
	want("a")(second.Claim(t.Context(), artifact.Claim{Worker: "b"}))
	want("a")(second.Claim(t.Context(), artifact.Claim{Worker: "b", Release: true}))
	_ = first.Close() // as the end of its process would
	want("b")(second.Claim(t.Context(), artifact.Claim{Worker: "b", Awaits: "a"}))
	want("")(second.Claim(t.Context(), artifact.Claim{Worker: "b", Release: true}))
	if !bytes.Equal(before, database()) {
		t.Error("the database has changed")
	}
	if left, _ := filepath.Glob(filepath.Join(dir, "leases", "0*")); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}
