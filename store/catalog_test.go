package store_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/store"
)

func openEmpty(t *testing.T, dir string) storeapi.Store {
	t.Helper()
	s, err := store.Open(dir, store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func publishWith(s storeapi.Store, p *artifact.Publication, payload storeapi.Payload) error {
	outcome, err := s.Apply(storeapi.Change{Index: s.Index() + 1, Payload: payload}, func(tx storeapi.Tx) (any, error) { return nil, tx.Publish(p) })
	return errors.Join(err, outcome.Result(nil))
}

func TestResolveTakesANameFirstAndThenAUniquePrefix(t *testing.T) {
	s := openEmpty(t, t.TempDir())
	a, b := artifact.Digest{0xab, 0xcd, 0x10}, artifact.Digest{0xab, 0xcd, 0x20}
	for name, code := range map[string]artifact.Digest{"first": a, "abcd10": b, b.String(): a} {
		if err := publishWith(s, &artifact.Publication{Code: artifact.Code{Hash: code}, Name: name}, storeapi.Payload{}); err != nil {
			t.Fatal(err)
		}
	}
	for ref, want := range map[string]string{
		"first": a.String(), "abcd10": b.String(), "ABCD1": a.String(), b.String(): b.String(),
		"abcd": "first), abcd20000000 (abcd10)", "abc": "no code has", "abcd3": "no code has", "": "no code has",
	} {
		code, err := storeapi.Read(s, func(v storeapi.View) (artifact.Digest, error) { return v.Resolve(ref) })
		got := code.String()
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gave %s, want %s", ref, got, want)
		}
	}
}

func TestAPublicationThatLacksABlobLeavesNoTrace(t *testing.T) {
	s, m := openEmpty(t, t.TempDir()), sample.New("m")
	var payload storeapi.Payload
	for blob, data := range m.Data {
		if blob != m.Entries[0].Program {
			payload.Inline = append(payload.Inline, storeapi.Inline{Blob: blob, Stored: data})
		}
	}
	refusal, _ := errors.AsType[*artifact.Refusal](publishWith(s, &m.Publication, payload))
	if refusal == nil || len(refusal.Missing) != 1 || refusal.Missing[0] != m.Entries[0].Program {
		t.Fatalf("got %+v", refusal)
	}
	if status, _ := s.Status(); status.Usage != (artifact.Usage{}) || status.Revision != 0 {
		t.Errorf("the store is at %+v", status)
	}
}

func TestASweepTakesStrayFilesAndOnlyAbandonedUploads(t *testing.T) {
	dir := t.TempDir()
	s, fresh, stale := openEmpty(t, dir), storeapi.NewID(), storeapi.NewID()
	blob, _ := s.Stage(fresh, artifact.Digest{}, strings.NewReader("data"))
	_, err := s.Stage(stale, blob.Digest, strings.NewReader("data"))
	old, staleDir := time.Now().Add(-2*time.Hour), filepath.Join(dir, "uploads", stale.String())
	err = errors.Join(err, os.WriteFile(filepath.Join(dir, "blobs", blob.Digest.String()), nil, 0o600),
		os.Chtimes(filepath.Join(staleDir, blob.Digest.String()), old, old), os.Chtimes(staleDir, old, old), s.Sweep())
	if left, _ := filepath.Glob(filepath.Join(dir, "*", "*")); err != nil || len(left) != 1 || filepath.Base(left[0]) != fresh.String() {
		t.Errorf("left %v, %v; want the fresh upload", left, err)
	}
}

// publishStaged publishes as a client does: it uploads what a refusal asks for, and tries again.
func publishStaged(s storeapi.Store, m *sample.Model) (err error) {
	upload := storeapi.NewID()
	for range 3 {
		var payload storeapi.Payload
		if payload, err = s.Pack(upload, &m.Publication); err == nil {
			err = publishWith(s, &m.Publication, payload)
		}
		refusal, _ := errors.AsType[*artifact.Refusal](err)
		if refusal == nil {
			break
		}
		for _, blob := range refusal.Missing {
			if _, err := s.Stage(upload, blob.Digest, bytes.NewReader(m.Data[blob])); err != nil {
				return err
			}
		}
	}
	return err
}

// Two C compilers give different bytes for one variant.
func TestAVariantThatIsPublishedAnewBringsItsOwnBlobs(t *testing.T) {
	s, m := openEmpty(t, t.TempDir()), sample.New("m")
	err := publishStaged(s, m)
	library := artifact.BlobOf([]byte("other bytes"))
	m.Data[library], m.Entries[0].Libraries[0], m.Depends = []byte("other bytes"), library, []artifact.Edge{onName("cudnn")}
	if err = errors.Join(err, publishStaged(s, m)); err != nil || !s.HasCopy(library.Digest) {
		t.Fatalf("the new library is not in the store: %v", err)
	}
}

func TestASweepSparesAnOldUploadThatIsBeingPublished(t *testing.T) {
	dir := t.TempDir()
	s, m, upload := openEmpty(t, dir), sample.New("m"), storeapi.NewID()
	m.Entries = nil
	source, err := s.Stage(upload, artifact.Digest{}, bytes.NewReader(m.Data[m.Code.Source[0].Blob]))
	old, folder := time.Now().Add(-2*time.Hour), filepath.Join(dir, "uploads", upload.String())
	err = errors.Join(err, os.Chtimes(filepath.Join(folder, source.Digest.String()), old, old), os.Chtimes(folder, old, old))
	payload, packErr := s.Pack(upload, &m.Publication)
	if err = errors.Join(err, packErr, s.Sweep(), publishWith(s, &m.Publication, payload)); err != nil || !s.HasCopy(source.Digest) {
		t.Fatalf("the publication was acknowledged without its file: %v", err)
	}
}

func TestAFileThatCannotBeLinkedIsNotAcknowledged(t *testing.T) {
	dir := t.TempDir()
	s, blobs := openEmpty(t, dir), filepath.Join(dir, "blobs")
	if err := errors.Join(os.Remove(blobs), os.WriteFile(blobs, nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	if err := publishStaged(s, sample.New("m")); err == nil || !strings.Contains(err.Error(), "link") {
		t.Fatalf("got %v", err)
	}
}

// A node is promoted once it has reached an index and then lacks nothing.
func TestTheFilesOfASnapshotAreLackingAsSoonAsItsIndexShows(t *testing.T) {
	leader, follower := openEmpty(t, t.TempDir()), openEmpty(t, t.TempDir())
	var snapshot bytes.Buffer
	_, _, err := follower.MissingBlobs()
	if err = errors.Join(err, publishStaged(leader, sample.New("m")), leader.WriteSnapshot(&snapshot)); err != nil {
		t.Fatal(err)
	}
	loaded := make(chan error, 1)
	lacking, err := storeapi.Read(follower, func(storeapi.View) ([]artifact.Blob, error) { // the load cannot end during this
		go func() { loaded <- follower.LoadSnapshot(&snapshot) }()
		for follower.Index() == 0 && len(loaded) == 0 {
			runtime.Gosched()
		}
		lacking, _, err := follower.MissingBlobs()
		return lacking, err
	})
	if err = errors.Join(err, <-loaded); err != nil || len(lacking) != 3 {
		t.Fatalf("it lacks %v, %v; want the source and two constants", lacking, err)
	}
}

func TestAQuarantinedFileDoesNotComeBackFromItsUpload(t *testing.T) {
	dir := t.TempDir()
	s, m := openEmpty(t, dir), sample.New("m")
	err := publishStaged(s, m)
	digest, upload := m.Code.Source[0].Blob.Digest, filepath.Join(dir, "uploads", storeapi.NewID().String())
	path, old := filepath.Join(dir, "blobs", digest.String()), time.Now().Add(-2*time.Hour)
	err = errors.Join(err, s.Flush(), os.Truncate(path, 10), os.Chtimes(path, old, old),
		os.Mkdir(upload, 0o700), os.Link(path, filepath.Join(upload, digest.String())), os.Chtimes(upload, old, old))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := s.OpenBlob(digest); !errors.Is(err, storeapi.ErrNoCopy) {
		t.Fatalf("got %v for a damaged file", err)
	}
	if err := s.Sweep(); err != nil || s.HasCopy(digest) {
		t.Errorf("the damaged file is in place again, after %v", err)
	}
	if _, err := os.Stat(upload); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the upload is still there: %v", err)
	}
}
