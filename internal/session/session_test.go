package session

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func adder(amount float32) []byte {
	m := onnxtest.New()
	k := m.Const(artifact.NewTensor(artifact.Float32, nil, []float32{amount}))
	return m.Output(m.Op("Add", m.Input("x", artifact.Float32, 1), k), artifact.Float32).Bytes()
}

func added(ctx context.Context, s *Session) (float32, error) {
	result, _, err := s.Run(ctx, nil, []artifact.Tensor{artifact.NewTensor(artifact.Float32, []int64{1}, []float32{0})}, nil)
	if err != nil {
		return 0, err
	}
	return artifact.Values[float32](result.Outputs[0])[0], nil
}

func TestAContextStopsTheHashingOfAFile(t *testing.T) {
	opts, err := ParseOptions(map[string]string{"server": "", "data": t.TempDir(), "cache": t.TempDir()})
	testcluster.Must(t, err)
	path := filepath.Join(t.TempDir(), "model.onnx")
	testcluster.Must(t, os.WriteFile(path, adder(1)[:20], 0o600)) // waiting for the parser would give its error
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Open(ctx, path, nil, opts); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestCallsNeitherFailNorGoBackWhileTheirNameIsRepointed(t *testing.T) {
	opts, err := ParseOptions(map[string]string{"server": "", "data": t.TempDir(), "cache": t.TempDir()})
	testcluster.Must(t, err)
	release := func(amount float32) {
		s, err := Open(t.Context(), "", adder(amount), opts)
		testcluster.Must(t, err)
		defer s.Close()
		source, err := s.arg.File.Open()
		testcluster.Must(t, err)
		_, err = s.workspace.Store.Publish(t.Context(), artifact.Publication{Code: source.Code(), Name: "model"}, source.OpenBlob)
		testcluster.Must(t, err)
	}
	release(1)
	s, err := Open(t.Context(), "model", nil, opts)
	testcluster.Must(t, err)
	defer s.Close()

	var callers sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer callers.Wait()
	defer stop()
	for range 3 {
		callers.Go(func() {
			for last := float32(1); ; {
				got, err := added(ctx, s)
				if errors.Is(err, context.Canceled) {
					return
				} else if err != nil || got < last {
					t.Errorf("got %v after %v: %v", got, last, err)
					return
				}
				last = got
			}
		})
	}
	// The first change comes before the watch has started, so it has no event.
	for _, amount := range []float32{2, 3, 4} {
		release(amount)
		testcluster.Eventually(t, func() error {
			if got, err := added(ctx, s); got != amount {
				return errors.Join(err, fmt.Errorf("it adds %v, not %v", got, amount))
			}
			return nil
		})
	}
}
