package embedded

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// DefaultSize is how many evictable bytes a store keeps, unless [Store.SetSize] says otherwise.
const DefaultSize = 10 << 30

const (
	// usesEvery is how long a read may go unrecorded. A write for each would cost more than the read.
	usesEvery = 10 * time.Second
	// usesWait is how long recording them may wait for the folder's lock.
	usesWait = time.Second
	maxUses  = 1 << 15
)

// An evictor is a handle's part in keeping a folder within its size. Whoever adds an
// object or a job's entry evicts. What load stored is never evicted, and does not count.
type evictor struct {
	size      int64
	permanent atomic.Int64 // the store's PermanentBytes when last measured
	sweep     sync.Once

	mu    sync.Mutex
	uses  map[storeapi.Item]artifact.Revision // not yet recorded
	timer *time.Timer                         // records them; nil while there are none
}

// lowWater is the size to which eviction goes down, so that it is not needed again at the next write.
func (e *evictor) lowWater() int64 { return e.size - e.size/10 }

// checkFits refuses what would evict everything, itself included.
func (e *evictor) checkFits(size int64) error {
	if size > e.lowWater() {
		return artifact.Refuse(artifact.TooLarge, "%s is over nine tenths of the embedded store's ARTIFACT_DATA_SIZE of %s",
			humanize.IBytes(uint64(size)), humanize.IBytes(uint64(e.size)))
	}
	return nil
}

func (e *evictor) checkEntriesFit(p *artifact.Publication) error {
	var size int64
	counted := map[artifact.Blob]bool{}
	for i := range p.Entries {
		for _, blob := range p.Entries[i].Blobs() {
			if isFromJob(p.Entries[i]) && !counted[blob] {
				size, counted[blob] = size+blob.Size, true
			}
		}
	}
	return e.checkFits(size)
}

func isFromJob(e artifact.Entry) bool { return !e.Origin.IsZero() }

// fillsCache reports whether a command adds an object or a job's entry.
func fillsCache(command raftcmd.Command) bool {
	switch command := command.(type) {
	case *raftcmd.PutObject, *raftcmd.SetObject:
		return true
	case *raftcmd.Publish:
		return slices.ContainsFunc(command.Entries, isFromJob)
	}
	return false
}

// evict brings a store that has outgrown its size down to the low-water mark.
func (e *evictor) evict(opened storeapi.Store) error {
	e.sweep.Do(func() { _ = opened.SweepUploads() }) // what killed jobs left; gc reports any problem
	status, err := opened.Status()
	if err != nil || status.Usage.Bytes-e.permanent.Load() <= e.size {
		return err
	}
	permanent, err := storeapi.Read(opened, func(v storeapi.View) (int64, error) { return v.PermanentBytes(), nil })
	e.permanent.Store(permanent)
	if err != nil || status.Usage.Bytes-permanent <= e.size {
		return err
	}
	err = recordUses(opened, e.takeUses())
	limit := permanent + e.lowWater()
	for err == nil && storeapi.Satisfies(opened, func(v storeapi.View) bool { return v.Evictable(limit) }) {
		_, err = apply(opened, storeapi.NewID(), &raftcmd.Evict{Limit: limit}, storeapi.Payload{}, nil)
	}
	return err
}

// evictOverQuota brings every scope and namespace within its quota.
func (e *evictor) evictOverQuota(opened storeapi.Store) (err error) {
	for err == nil && storeapi.Satisfies(opened, storeapi.View.OverQuota) {
		if err = recordUses(opened, e.takeUses()); err == nil {
			_, err = apply(opened, storeapi.NewID(), &raftcmd.EvictOverQuota{}, storeapi.Payload{}, nil)
		}
	}
	return err
}

// MaxSize is 0, for no limit that the service must apply, since [folder.StageObject] applies its own.
func (*evictor) MaxSize() int64 { return 0 }

// Hold promises nothing, as in a cluster of version 1.
func (*evictor) Hold(context.Context, []storeapi.ObjectKey) error { return nil }

// NoteUse has it recorded soon that an item was read at a revision.
func (f *folder) NoteUse(item storeapi.Item, revision artifact.Revision) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.timer == nil {
		f.uses, f.timer = map[storeapi.Item]artifact.Revision{}, time.AfterFunc(usesEvery, func() { f.flushUses(f.takeUses()) })
	}
	if _, known := f.uses[item]; known || len(f.uses) < maxUses {
		f.uses[item] = revision
	}
}

func (e *evictor) takeUses() (uses map[storeapi.Item]artifact.Revision) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.timer != nil {
		e.timer.Stop()
	}
	uses, e.uses, e.timer = e.uses, nil, nil
	return uses
}

func recordUses(opened storeapi.Store, uses map[storeapi.Item]artifact.Revision) (err error) {
	if len(uses) > 0 {
		_, err = apply(opened, storeapi.NewID(), &raftcmd.Touch{Reads: uses}, storeapi.Payload{}, nil)
	}
	return err
}

// flushUses records uses if it can. They are only hints, and the folder may be busy or read-only.
func (f *folder) flushUses(uses map[storeapi.Item]artifact.Revision) {
	ctx, cancel := context.WithTimeout(context.Background(), usesWait)
	defer cancel()
	_ = f.exclusive(ctx, func(opened storeapi.Store) error { return recordUses(opened, uses) })
}

// flushLastUses is for a handle that closes. A short command such as run would spend longer on this
// write than on its work, so while the store is under half full and has no quota, it is not made for codes alone.
func (f *folder) flushLastUses() {
	uses := f.takeUses()
	for item := range uses {
		if _, plain := item.Split(); strings.HasPrefix(string(plain), storeapi.ObjectKind) {
			f.flushUses(uses)
			return
		}
	}
	if len(uses) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), usesWait)
	defer cancel()
	var mayEvict bool
	_ = f.View(ctx, func(v storeapi.View) error { // a store that cannot be read records nothing
		mayEvict = v.Usage().Bytes > f.size/2 || v.HasQuotas()
		return nil
	})
	if mayEvict {
		f.flushUses(uses)
	}
}
