package store

import (
	"context"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/artifactd/artifactd/internal/testing/sample"
)

const (
	folderLimit = 1000 << 20
	writeSize   = 1 << 20
)

// A slowFolder is a data folder on a disk whose operations take as long as delay says.
type slowFolder struct {
	*headroom
	delay              func() time.Duration
	used, uploaded     atomic.Int64
	measurements, peak atomic.Int64
}

func startSlowFolder(ctx context.Context, delay func() time.Duration) *slowFolder {
	f := &slowFolder{headroom: newHeadroom(ctx.Done()), delay: delay}
	go f.trim(f.measure, f.evict)
	time.Sleep(time.Minute) // for the first measurement
	return f
}

const slowFileSize = 10 * writeSize

func (f *slowFolder) measure() ([]cachedFile, int64) {
	f.measurements.Add(1)
	before, used, files := f.bytes.Load(), f.used.Load(), int(f.uploaded.Load()/slowFileSize)
	f.wait()
	f.bytes.Add(folderLimit - used - before)
	return slices.Repeat([]cachedFile{{size: slowFileSize}}, files), used * overshootPercent / 100
}

func (f *slowFolder) evict(file cachedFile) {
	f.peak.Store(max(f.peak.Load(), f.used.Load()))
	f.uploaded.Add(-file.size)
	f.used.Add(-file.size)
	f.bytes.Add(file.size)
	f.wait()
}

func (f *slowFolder) wait() {
	select {
	case <-time.After(f.delay()):
	case <-f.stopped:
	}
}

// upload writes at 1 GiB a second. Its bytes can be deleted once it has ended.
func (f *slowFolder) upload(size int64) {
	for range size / writeSize {
		f.used.Add(writeSize)
		f.take(writeSize)
		time.Sleep(time.Millisecond)
	}
	f.uploaded.Add(size)
}

func TestTheFolderStaysNearItsLimitWhenTheDiskStalls(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			f := startSlowFolder(t.Context(), func() time.Duration {
				if random.IntN(20) == 0 {
					return time.Duration(random.Int64N(int64(2 * time.Second)))
				}
				return time.Millisecond
			})
			var writers sync.WaitGroup
			for range 4 {
				writers.Go(func() {
					for range 20 {
						f.upload(folderLimit / 20)
					}
				})
			}
			writers.Wait()
			if peak := float64(f.peak.Load()) / folderLimit; peak < 1 || peak > 1.04 {
				t.Errorf("seed %d: the folder peaked at %.2f of its limit", seed, peak)
			}
		})
	}
}

func TestAnUploadLargerThanTheLimitEndsAfterFewMeasurements(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := startSlowFolder(t.Context(), func() time.Duration { return time.Second })
		f.upload(2 * folderLimit)
		if count := f.measurements.Load(); count > 40 { // 35 steps of 2% double a size
			t.Errorf("%d measurements", count)
		}
		time.Sleep(5 * time.Minute)
		if used := f.used.Load(); used > folderLimit {
			t.Errorf("%d MiB are left after the upload", used>>20)
		}
	})
}

func TestWritersWaitBeforeTheDiskWouldRefuseThem(t *testing.T) {
	t.Parallel()
	const minFree = 16 << 10
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "large"), sample.Bytes("large", 100*minFree), 0o600); err != nil {
		t.Fatal(err)
	}
	s, err := Open(dir, Options{Cache: true, MinFree: minFree})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	floor := &s.(*replica).headroom.floor
	for floor.Load() == math.MinInt64 {
		time.Sleep(time.Millisecond)
	}
	if overshoot := -floor.Load(); overshoot >= minFree { // the limit leaves twice minFree, and uploads must leave it once
		t.Errorf("writers wait at %d bytes over the limit, but are refused at %d", overshoot, minFree)
	}
}

func TestClosingTheStoreReleasesWaitingWriters(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		f := startSlowFolder(ctx, func() time.Duration { return 30 * time.Second })
		var ended atomic.Bool
		go func() {
			f.upload(2 * folderLimit)
			ended.Store(true)
		}()
		time.Sleep(10 * time.Second)
		if ended.Load() {
			t.Error("the writer did not wait")
		}
		stop()
		time.Sleep(10 * time.Second)
		if !ended.Load() {
			t.Error("the writer still waits")
		}
	})
}
