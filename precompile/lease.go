package precompile

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

const (
	// maxWait bounds the wait for a holder that is alive and never finishes.
	maxWait = 15 * time.Minute
	// releaseTimeout is short, since a lease that is not released expires.
	releaseTimeout = 2 * time.Second
)

// compileUnderLease compiles if no other worker holds the lease, and otherwise waits
// for that worker's entry.
func (c *call) compileUnderLease(ctx context.Context) (choice, error) {
	claim, began := c.claim(), time.Now()
	for {
		lease, err := c.d.config.Store.Claim(ctx, claim)
		if errors.Is(err, artifact.ErrUnavailable) {
			c.goOffline(err)
		} else if ctx.Err() != nil {
			return choice{}, context.Cause(ctx)
		}
		switch {
		case err != nil: // an outage, or a token that may only read
			if chosen, err := c.lookUpLatest(ctx); settled(chosen, err) {
				return chosen, err
			}
			return c.compileAlone(ctx, err)
		case lease.Failure != "" && c.d.keys.Checks(): // nobody has signed that text
			return c.compile(ctx, &lease)
		case lease.Failure != "":
			return choice{}, fmt.Errorf("the compile by %s failed: %s", claim.Awaits, lease.Failure)
		case lease.Holder == claim.Worker:
			return c.compileAsHolder(ctx, claim, &lease)
		case lease.Holder != claim.Awaits:
			// An earlier holder may have published what this call needs.
			if chosen, err := c.lookUpLatest(ctx); settled(chosen, err) {
				return chosen, err
			}
			claim.Awaits = lease.Holder
		}
		waited := time.Since(began)
		if waited > maxWait {
			c.d.config.Log.Warn("gave up waiting for another worker's compile", "worker", lease.Holder)
			return c.compile(ctx, &lease)
		}
		c.d.config.Progress("waiting for the compile by "+lease.Holder, 0, 0)
		// Asking less often as time passes adds at most a twentieth to the wait.
		if !sleep(ctx, min(max(waited/20, 25*time.Millisecond), artifact.LeaseTerm/4)) {
			return choice{}, context.Cause(ctx)
		}
	}
}

func (c *call) claim() artifact.Claim {
	// Any input's values may be why a compile fails, and that failure must not
	// reach a waiter whose own compile would succeed.
	var variant []byte
	for _, input := range c.inputs {
		variant = fmt.Appendln(variant, input, artifact.Sum(input.Data))
	}
	host, _ := os.Hostname()
	return artifact.Claim{
		Subject: artifact.Sum(fmt.Appendln(nil, c.hash, c.d.backend, c.d.host)),
		Variant: artifact.Sum(variant),
		Worker:  fmt.Sprintf("%.64s/%d/%.8s", host, os.Getpid(), rand.Text()),
	}
}

// compileAsHolder keeps the lease alive while it compiles, and then releases it.
func (c *call) compileAsHolder(ctx context.Context, claim artifact.Claim, lease *artifact.Lease) (choice, error) {
	claim.Awaits, claim.Renew = "", true
	renewing, stop := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() {
		// Losing the lease costs only a second compile, so errors do not stop this one.
		for sleep(renewing, artifact.LeaseTerm/4) {
			_, _ = c.d.config.Store.Claim(renewing, claim)
		}
	})
	chosen, err := c.lookUpLatest(ctx)
	if !settled(chosen, err) {
		chosen, err = c.compile(ctx, lease)
	}
	stop()
	renewer.Wait()

	claim.Release = true
	if failure, ok := errors.AsType[*compileError](err); ok && ctx.Err() == nil {
		claim.Failure = fmt.Sprintf("%.4000s", failure)
	}
	releasing, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	_, _ = c.d.config.Store.Claim(releasing, claim)
	return chosen, err
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
