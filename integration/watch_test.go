package integration_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
	"github.com/artifactd/artifactd/precompile"
)

// Real kernels run without a pause while their entries come and go.
func TestLongLivedProcessFollowsTheClusterThroughAnElection(t *testing.T) {
	t.Parallel()
	c, model, inputs := testcluster.Start(t, 3), multiplier(t, 2), waves(64, 1024)
	admin, store, rt := testworker.New(t, c.Servers()), c.Client(), exec.NewRuntime(1)
	defer rt.Close()
	load := []string{"load", model, "--name", "m", "--depends", "cudnn"}
	admin.Do(load...)
	d := precompile.New(precompile.Config{Store: store, CacheDir: t.TempDir(), Runtime: rt})
	defer d.Close()
	f, err := d.Open(t.Context(), "m")
	if err != nil {
		t.Fatal(err)
	}
	run := func() error {
		result, err := f.Run(t.Context(), inputs, precompile.RunOptions{})
		if err == nil && artifact.Values[float32](result.Outputs[0])[9] != 2*artifact.Values[float32](inputs[0])[9] {
			return errors.New("a wrong result")
		}
		return err
	}

	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() { _ = d.Watch(ctx, store, nil) })
	wg.Go(func() {
		for ctx.Err() == nil {
			if err := run(); err != nil && !errors.Is(err, precompile.ErrMiss) && !errors.Is(err, artifact.ErrUnavailable) {
				t.Error(err)
				return
			}
		}
	})
	becomes := func(want error) {
		testcluster.Eventually(t, func() error {
			if err := run(); !errors.Is(err, want) {
				return fmt.Errorf("a run gives %v, want %v", err, want) //nolint:errorlint // either may be nil
			}
			return nil
		})
	}
	for i, drop := range [][]string{{"invalidate", "cudnn"}, {"reset", "m"}, {"invalidate", "m"}} {
		becomes(nil)
		if i == 2 {
			c.Leader().Kill()
		}
		admin.Do(drop...)
		becomes(precompile.ErrMiss)
		admin.Do(load...)
	}
}
