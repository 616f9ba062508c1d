package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const (
	checks      = 8 // at once
	maxProblems = 100
)

// Verify reads every object that a placement names. It replaces a lost or changed one from any node's copy.
func (t *Tier) Verify(ctx context.Context) artifact.Verification {
	report := artifact.Verification{Node: t.client.String(), Problems: []string{}}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(checks)
	err := t.Store.EachFile(func(blob artifact.Blob, p storeapi.Placement) error {
		if p.Exists() {
			group.Go(func() error {
				repaired, err := t.verifyObject(ctx, p)
				if errors.Is(err, artifact.Unavailable) && t.available() != nil {
					return err
				}
				mu.Lock()
				defer mu.Unlock()
				report.Blobs++
				report.Bytes += blob.Size
				if repaired {
					report.Repaired++
				} else if err != nil && len(report.Problems) < maxProblems {
					report.Problems = append(report.Problems, err.Error())
				}
				return nil
			})
		}
		return ctx.Err()
	})
	if err := cmp.Or(group.Wait(), err); err != nil {
		report.Problems = append(report.Problems, "the check was cut short: "+err.Error())
	}
	return report
}

func (t *Tier) verifyObject(ctx context.Context, p storeapi.Placement) (repaired bool, _ error) {
	fault := t.checkObject(ctx, p)
	if p.Good() && !errors.Is(fault, storeapi.ErrNoCopy) {
		return false, fault
	}
	if err := t.place(ctx, p.Blob(), p); err != nil {
		return false, fmt.Errorf("%w; %w", cmp.Or(fault, errors.New("it is marked as suspect")), err)
	}
	return t.Store.Placement(p.Digest).Good(), nil
}
