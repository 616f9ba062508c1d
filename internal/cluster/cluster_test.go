package cluster

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/disk"
	"github.com/artifactd/artifactd/internal/storeapi"
)

func TestANodesIDHasUpTo128Bytes(t *testing.T) {
	for size, allowed := range map[int]bool{128: true, 129: false, 16 << 20: false} {
		_, err := openIdentity(Config{Dir: t.TempDir(), ID: strings.Repeat("n", size)}, nil)
		if (err == nil) != allowed || err != nil && (!strings.Contains(err.Error(), "up to 128") || len(err.Error()) > 400) {
			t.Errorf("an ID of %d bytes: %.500v", size, err)
		}
	}
}

func TestANodeThatHasNotJoinedCannotBeRecovered(t *testing.T) {
	config := Config{Dir: t.TempDir(), ID: "n1"}
	_, err := openIdentity(config, nil)
	must(t, err)
	if _, err := Recover(config.Dir); err == nil || !strings.Contains(err.Error(), "no state to recover") {
		t.Errorf("got %v", err)
	}
}

// A new node has the state from a snapshot a moment before it has the snapshot's list of members.
func TestANodeThatKnowsNoMembersCallsNoBlobLost(t *testing.T) {
	c, err := Open(Config{Dir: t.TempDir(), ID: "n1", Replica: true, LogSize: 32 << 10, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer c.Close()
	if err := c.readFromPeers(artifact.BlobOf([]byte("blob"))).next(); !errors.Is(err, artifact.Unavailable) {
		t.Errorf("got %v, want it to be unavailable", err)
	}
}

func TestOnlyObjectsThatWereReadLatelyStayInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h hot
		for i := range 1000 {
			h.put(storeapi.ObjectKey{Key: fmt.Sprint(i)}, &hotObject{})
			time.Sleep(hotPeriod / 10)
		}
		if held := len(h.young) + len(h.old); held < 10 || held > 22 {
			t.Errorf("it holds %d objects, want those of the last one or two periods", held)
		}
	})
}

func TestAFolderOfALaterReleaseIsRefusedByName(t *testing.T) {
	dir := t.TempDir()
	must(t, disk.WriteRecord("identity", filepath.Join(dir, identityName), 9, "anything"))
	_, openErr := Open(Config{Dir: dir})
	_, rebuildErr := Rebuild(dir)
	for _, err := range []error{openErr, rebuildErr} {
		if err == nil || !strings.Contains(err.Error(), "format 9 is unknown") {
			t.Errorf("got %v", err)
		}
	}
}
