package folders

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

const (
	// maxHolders keeps a job that always fails from running on one worker after another.
	maxHolders = 3
	// releaseTimeout is short, since a lease that is not released expires.
	releaseTimeout = 2 * time.Second
)

// A lease is held, and renewed, until it is released.
type lease struct {
	store    Store
	claim    artifact.Claim
	tookOver bool // from a holder that did not finish
	since    time.Time
	stop     context.CancelFunc
	renewer  sync.WaitGroup
}

func (f *share) newClaim(purpose string) artifact.Claim {
	host, _ := os.Hostname()
	return artifact.Claim{
		Subject: artifact.Sum(fmt.Appendln(nil, f.key.code, purpose)),
		Worker:  fmt.Sprintf("%s/%d/%.8s", shorten(host, 64), os.Getpid(), rand.Text()),
	}
}

func (s *Sharer) claim(ctx context.Context, claim artifact.Claim) (artifact.Lease, error) {
	return ask(ctx, s, func(ctx context.Context, store Store) (artifact.Lease, error) { return store.Claim(ctx, claim) })
}

// acquire takes a lease. It returns nil if the time runs out, or if the holder says that it is done.
func (s *Sharer) acquire(ctx context.Context, claim artifact.Claim, limit time.Duration, holders int) (*lease, error) {
	for began := time.Now(); ; {
		answer, err := s.claim(ctx, claim)
		switch {
		case err != nil || answer.Failure != "":
			return nil, err
		case answer.Holder == claim.Worker:
			return s.hold(claim), nil
		case answer.Holder != claim.Awaits:
			claim.Awaits = answer.Holder
			holders--
		}
		waited := time.Since(began)
		if waited >= limit || holders < 0 {
			return nil, nil
		}
		// Asking less often as time passes adds at most a twentieth to the wait.
		if !sleep(ctx, min(max(waited/20, 25*time.Millisecond), artifact.LeaseTerm/4)) {
			return nil, context.Cause(ctx)
		}
	}
}

func (s *Sharer) hold(claim artifact.Claim) *lease {
	l := &lease{store: s.config.Store, claim: claim, tookOver: claim.Awaits != "", since: time.Now()}
	l.claim.Awaits, l.claim.Renew = "", true
	renewing, stop := context.WithCancel(s.aborted)
	l.stop = stop
	l.renewer.Go(func() {
		for sleep(renewing, artifact.LeaseTerm/4) {
			_, _ = l.store.Claim(renewing, l.claim) // losing the lease costs only a second build
		}
	})
	return l
}

// release gives up a lease, which may be nil. If done, all who wait for it go ahead. Otherwise one takes it over.
func (l *lease) release(done bool) {
	if l == nil {
		return
	}
	l.stop()
	l.renewer.Wait()
	l.claim.Release = true
	if done { // a failure is the one message that a store passes on to waiters
		l.claim.Failure = "done"
	}
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	_, _ = l.store.Claim(ctx, l.claim)
}

// awaitBuilder waits while another worker builds the folder, or makes this one the builder. It returns the state afterwards.
func (f *share) awaitBuilder(ctx context.Context, state *artifact.State) (*artifact.State, error) {
	if f.config.Wait <= 0 || isRank() {
		return state, nil
	}
	claim := f.newClaim(fmt.Sprint("build ", f.key.compilers))
	// A builder publishes as it goes, so a snapshot may not be all of the folder yet. Renewing only asks who holds the lease.
	peek := claim
	peek.Renew = true
	answer, err := f.claim(ctx, peek)
	if err == nil && (answer.Holder != "" || headOf(state, f.key.compilers) == nil) {
		if claim.Awaits = answer.Holder; claim.Awaits != "" {
			f.config.Log.Info("waiting for the worker that builds it", "folder", f.key.name, "worker", claim.Awaits)
		}
		began := time.Now()
		f.building, err = f.acquire(ctx, claim, f.waitLeft(), maxHolders)
		f.waited += time.Since(began)
	}
	if errors.Is(err, artifact.Unavailable) {
		return nil, err
	}
	state, err = f.timeline(ctx) // other refusals, as of a token that may only read, do not prevent a restore
	if f.building != nil && (err != nil || !f.building.tookOver && headOf(state, f.key.compilers) != nil) {
		f.building.release(false)
		f.building = nil
	} else if f.building != nil {
		f.builds = true
	}
	return state, err
}

// waitLeft is how long the job may still wait. One that builds a folder never waits for another, whose builder may be waiting for it.
func (s *Sharer) waitLeft() time.Duration {
	if s.builds {
		return 0
	}
	return s.config.Wait - s.waited
}

// isRank reports whether a launcher has started this job as one of several processes, which cannot run without each other.
func isRank() bool {
	sizes := []string{"WORLD_SIZE", "PET_NNODES", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "LWS_GROUP_SIZE"}
	return slices.ContainsFunc(sizes, func(variable string) bool {
		size, _ := strconv.Atoi(os.Getenv(variable))
		return size > 1
	})
}
