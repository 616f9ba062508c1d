package embedded

import (
	"context"
	"fmt"
	"time"

	"github.com/gofrs/flock"

	"github.com/artifactd/artifactd/internal/system/fork"
)

// withLock calls use while it holds the lock on a file, which try takes. Forks wait meanwhile:
// a child would keep this lock, and the database's, if its parent died before unlocking.
func withLock(ctx context.Context, path string, try func(*flock.Flock) (bool, error), use func() error) error {
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	lock := flock.New(path)
	for ctx.Err() == nil {
		var locked bool
		err := fork.Delay(func() (err error) {
			defer lock.Close()
			if locked, err = try(lock); locked {
				return use()
			}
			return err
		})
		if locked {
			return err
		}
		if err != nil {
			return lockError(path, err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(lockPoll):
		}
	}
	return lockError(path, ctx.Err())
}

func lockError(path string, err error) error {
	return fmt.Errorf("locking the store with %s: %w", path, err)
}
