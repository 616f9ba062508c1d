// Package store is the state of one replica: codes, names, entries, objects and
// the blobs behind them. It knows nothing of Raft.
//
// Other programs reach a store through package client. What [Open] returns is
// the daemon's own: it is declared in internal/storage/storeapi, and may change in any
// release, while a folder or a backup opens in every later one.
//
// Every write is a change, which is applied in a transaction. Applying the same
// changes in the same order gives the same state on any machine: a change
// brings its own time and identity, and never looks at local files.
//
// A blob that compresses to 32 KiB travels inside its change and lives in the
// database. A larger one is staged as a file in an upload, and the change that
// names the upload links it into place. Collection never looks at uploads, so
// it cannot race with one.
//
// Each topic has one file, which declares its tables and the layout of their rows:
//
//   - applying a change: tx.go, requests.go (at most once), store.go (flushing)
//   - codes and entries: catalog.go, publish.go, settings.go, leases.go, timeline.go, summary.go
//   - names and their histories: names.go; deleting a code: remove.go
//   - what jobs publish: jobs.go, origins.go (the index), hits.go
//   - scopes: scopes.go (their rows), layers.go and mask.go (reading through several), owners.go (whose blobs)
//   - sharing the space: usage.go (counters), quotas.go, space.go (for du); cleaning up after a token: purge.go
//   - dependencies: edges.go, propagate.go (what an invalidation reaches), invalidate.go
//   - other compilers' caches: objects.go, ttl.go, holds.go
//   - what is dropped, and when: evict.go (LRU), collect.go
//   - blobs: blobs.go (records), files.go (their files), chunks.go, uploads.go, repair.go, sweep.go
//   - the S3 tier: bucket.go (what is there), cache.go (the disk as its cache), savedindex.go
//
// CONTRIBUTING.md says how to add a replicated field.
package store
