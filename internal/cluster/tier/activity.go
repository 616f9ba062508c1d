package tier

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/artifactd/artifactd/internal/cluster/peer"
)

// An Activity is what one node is doing with the bucket.
type Activity struct {
	URL     string    `json:"url"`     // its --s3, if any
	Uploads []string  `json:"uploads"` // the keys that it is writing, or has yet to commit
	Process processID `json:"process"`
	Backups int       `json:"backups"` // in progress
}

type activity struct {
	mu      sync.Mutex
	uploads map[string]struct{}
	backups int
}

func (t *Tier) ownActivity() Activity {
	t.activity.mu.Lock()
	defer t.activity.mu.Unlock()
	a := Activity{Process: t.process, Uploads: slices.Collect(maps.Keys(t.activity.uploads)), Backups: t.activity.backups}
	if t.client != nil {
		a.URL = t.client.String()
	}
	return a
}

// during applies a change to the activity, and returns a function that applies its reverse.
func (a *activity) during(begin, end func()) func() {
	locked := func(change func()) {
		a.mu.Lock()
		defer a.mu.Unlock()
		change()
	}
	locked(begin)
	return func() { locked(end) }
}

// beginUpload keeps a sweep from taking an object for a leftover until end is called.
func (t *Tier) beginUpload(key string) (end func()) {
	return t.activity.during(func() { t.activity.uploads[key] = struct{}{} }, func() { delete(t.activity.uploads, key) })
}

// BeginBackup keeps the objects of dropped blobs in the bucket until end is called. The
// caller must then bring its replica up to date, since earlier tombstones are not held back.
func (t *Tier) BeginBackup() (end func()) {
	return t.activity.during(func() { t.activity.backups++ }, func() { t.activity.backups-- })
}

// clusterActivity adds up the activity of the members that answer. What one that does not answer
// was doing may fail because of that, but nothing is lost.
func (t *Tier) clusterActivity(ctx context.Context) (uploads map[string]bool, backups int) {
	uploads = map[string]bool{}
	for _, r := range t.activityCall.AtEach(ctx, t.Raft.Members(), peer.None{}) {
		backups += r.Out.Backups
		for _, key := range r.Out.Uploads {
			uploads[key] = true
		}
	}
	return uploads, backups
}
