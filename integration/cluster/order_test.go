package cluster_test

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/artifactd/artifactd/internal/service/embedded"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/store"
)

// The embedded store has no log to replay, so after a loss of power a record that
// came first would name a file that is not there.
func TestABlobIsLinkedAndSyncedBeforeItsRecordIsCommitted(t *testing.T) {
	t.Parallel()
	m, file := sample.New("m"), filepath.Join(t.TempDir(), "backup")
	source, err := embedded.Open(t.TempDir())
	must(t, err)
	_, err = source.Publish(t.Context(), m.Publication, m.Open)
	var backup bytes.Buffer
	must(t, errors.Join(err, source.Backup(t.Context(), &backup)))
	must(t, os.WriteFile(file, backup.Bytes(), 0o600))

	blob := m.Code.Source[0].Blob.Digest
	for _, point := range around("blobs.dirsync") {
		dir := t.TempDir()
		restore := exec.Command(testcluster.Binary(t, "artifactctl", "failpoints"), "restore", file, "--data", dir)
		restore.Env = []string{"ARTIFACT_CACHE=" + t.TempDir(), "ARTIFACTD_FAILPOINTS=" + point + "=crash"}
		if output, _ := restore.CombinedOutput(); !bytes.Contains(output, []byte("failpoint "+point)) {
			t.Fatalf("%s was not reached: %s", point, output)
		}
		if _, err := os.Stat(filepath.Join(dir, "blobs", blob.String())); err != nil {
			t.Errorf("at %s the file has not been linked: %v", point, err)
		}
		crashed, err := store.Open(dir, store.Options{ReadOnly: true})
		must(t, err)
		if crashed.HasCopy(blob) {
			t.Errorf("at %s the record has been committed", point)
		}
		must(t, crashed.Close())
	}
}
