package embedded_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service/embedded"
	"github.com/artifactd/artifactd/internal/testing/sample"
)

func open(t *testing.T, dir string) *embedded.Store {
	t.Helper()
	s, err := embedded.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func publish(t *testing.T, s *embedded.Store, m *sample.Model) artifact.Revision {
	t.Helper()
	revision, err := s.Publish(t.Context(), m.Publication, m.Open)
	if err != nil {
		t.Fatal(err)
	}
	return revision
}

func check(t *testing.T, s *embedded.Store, m *sample.Model) error {
	return m.Check(func(b artifact.Blob) (io.ReadCloser, error) { return s.OpenBlob(t.Context(), b) })
}

func TestPublishingAgainOpensNothingAndChangesNothing(t *testing.T) {
	s, m := open(t, t.TempDir()), sample.New("m")
	first := publish(t, s, m)
	again, err := s.Publish(t.Context(), m.Publication, nil)
	if err != nil || again != first {
		t.Fatalf("publishing again gave revision %d, %v; want %d", again, err, first)
	}
	if err := check(t, s, m); err != nil {
		t.Fatal(err)
	}
}

func TestManyHandlesAtOnceAllSucceed(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "store")
	var group errgroup.Group
	for i := range 12 {
		group.Go(func() error {
			s, err := embedded.Open(dir)
			if err != nil {
				return err
			}
			m := sample.New(fmt.Sprint("m", i%4))
			if _, err := s.Publish(t.Context(), m.Publication, m.Open); err != nil {
				return err
			}
			return check(t, s, m)
		})
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	if list, err := open(t, dir).List(t.Context()); err != nil || len(list) != 4 || list[0].Precompiled != 1 {
		t.Fatalf("got %+v, %v; want 4 codes of one entry", list, err)
	}
}

func TestTheLockIsFreeWhileBlobsAreRead(t *testing.T) {
	s, m, other := open(t, t.TempDir()), sample.New("m"), sample.New("other")
	_, err := s.Publish(t.Context(), m.Publication, func(b artifact.Blob) (io.ReadCloser, error) {
		if _, err := s.Publish(t.Context(), other.Publication, other.Open); err != nil {
			return nil, err
		}
		return m.Open(b)
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestARefusedPublicationLeavesNothing(t *testing.T) {
	for want, spoil := range map[string]func(*sample.Model){
		"have the digest":    func(m *sample.Model) { m.Data[m.Entries[0].Constants[0]][9] ^= 1 },
		"has no blob":        func(m *sample.Model) { delete(m.Data, m.Entries[0].Program) },
		"entry 0":            func(m *sample.Model) { m.Entries[0].Guards = []byte(`{"version":99}`) },
		"control characters": func(m *sample.Model) { m.Name = "a\x1b[2J" },
		"inside the code's":  func(m *sample.Model) { m.Code.Source[0].Path = "../model.onnx" },
	} {
		dir, m := t.TempDir(), sample.New("m")
		s := open(t, dir)
		spoil(m)
		if _, err := s.Publish(t.Context(), m.Publication, m.Open); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
		if _, err := s.State(t.Context(), m.Code.Hash); !errors.Is(err, artifact.ErrNotFound) {
			t.Errorf("%s: the code is in the store: %v", want, err)
		}
		if left, _ := filepath.Glob(filepath.Join(dir, "*", "*")); len(left) > 0 {
			t.Errorf("%s: left %v", want, left)
		}
	}
}

func TestPublishingAgainMendsADamagedBlob(t *testing.T) {
	dir, m := t.TempDir(), sample.New("m")
	s := open(t, dir)
	publish(t, s, m)
	path := filepath.Join(dir, "blobs", m.Entries[0].Constants[0].Digest.String())
	for _, noticed := range []bool{true, false} {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		data[1000] ^= 4
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		if noticed {
			if err := check(t, s, m); !errors.Is(err, artifact.ErrNotFound) || !strings.Contains(err.Error(), "damaged") {
				t.Fatalf("reading a damaged blob gave %v", err)
			}
		}
		publish(t, s, m)
		if err := check(t, s, m); err != nil {
			t.Fatal(err)
		}
	}
}
