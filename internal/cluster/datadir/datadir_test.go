package datadir

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/internal/system/disk"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestANodesIDHasUpTo128Bytes(t *testing.T) {
	for size, allowed := range map[int]bool{128: true, 129: false, 16 << 20: false} {
		_, err := openIdentity(Config{Dir: t.TempDir(), ID: strings.Repeat("n", size)})
		if (err == nil) != allowed || err != nil && (!strings.Contains(err.Error(), "up to 128") || len(err.Error()) > 400) {
			t.Errorf("an ID of %d bytes: %.500v", size, err)
		}
	}
}

func TestANodeThatHasNotJoinedCannotBeRecovered(t *testing.T) {
	config := Config{Dir: t.TempDir(), ID: "n1"}
	_, err := openIdentity(config)
	must(t, err)
	if _, err := Recover(config.Dir); err == nil || !strings.Contains(err.Error(), "no state to recover") {
		t.Errorf("got %v", err)
	}
}

func TestAFolderOfALaterReleaseIsRefusedByName(t *testing.T) {
	dir := t.TempDir()
	must(t, disk.WriteRecord("identity", filepath.Join(dir, identityName), 9, "anything"))
	_, openErr := Open(Config{Dir: dir}, nil)
	_, rebuildErr := Rebuild(dir)
	for _, err := range []error{openErr, rebuildErr} {
		if err == nil || !strings.Contains(err.Error(), "format 9 is unknown") {
			t.Errorf("got %v", err)
		}
	}
}
