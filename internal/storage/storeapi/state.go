package storeapi

import (
	"iter"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/chunks"
)

// A View is the state at one moment. It must not be kept across network I/O.
type View interface {
	// Cursor returns the history and revision of the view.
	Cursor() artifact.Cursor
	// Version returns the version of the state.
	Version() Version
	// Usage counts what the store holds.
	Usage() artifact.Usage
	// Through returns the state as a reader of some scopes sees it. Without that, a view has the codes of
	// the default scope, the objects of the scope in their key, and every blob.
	Through(scopes Scopes) View
	// ScopeOf returns the first of the view's scopes that has a code.
	ScopeOf(code artifact.Digest) (Scope, bool)
	// Bucket returns the state of the S3 tier.
	Bucket() Bucket
	// Checksum hashes the state. Replicas that have applied the same changes have the same checksum.
	Checksum() string

	// Chunks returns a blob's list of chunks, or nil if it has none. The list has sources if the blob has no file of its own.
	Chunks(digest artifact.Digest) *chunks.List
	// Sources returns the sources in a blob's list. It is quicker than Chunks, as is ChunkSample.
	Sources(blob artifact.Blob) []artifact.Blob
	// ChunkSample returns the sample of a blob's list, or nil.
	ChunkSample(blob artifact.Blob) []uint64
	// SimilarChunks returns the lists of a few blobs that share part of a sample, the most similar first. Each chunk is located in a file.
	SimilarChunks(sample []uint64) []*chunks.List
	// CanBeSource reports whether a blob is a file, and in the bucket if there is one.
	CanBeSource(blob artifact.Blob) bool

	// Resolve finds the code that a name, or else a unique prefix of a hash, stands
	// for. A whole hash is never taken for a name. [EntryPrefix] and a unique prefix
	// of an entry's ID stand for the code of that entry.
	Resolve(ref string) (artifact.Digest, error)
	// State returns all that the store holds for a code.
	State(code artifact.Digest) (*artifact.State, error)
	// Timeline is like [View.State], but lists closed entries too. ref means what it
	// meant at the given revision, or now if that is 0. For a whole hash that the
	// store lacks, the state has a zero Code, but still says when it was invalidated.
	Timeline(ref string, at artifact.Revision) (*artifact.State, error)
	// List summarises every code, in the order of their hashes.
	List() ([]artifact.Summary, error)
	// HasCode reports whether a code is stored.
	HasCode(code artifact.Digest) bool
	// Entries returns up to limit entries, valid or closed, whose origins match, newest first.
	Entries(filter artifact.OriginFilter, limit int) []artifact.Record
	// CountValid counts the valid entries whose origins match.
	CountValid(filter artifact.OriginFilter) int
	// Entry returns the valid entry with an ID.
	Entry(id artifact.Digest) (artifact.Record, error)
	// Fallout is a dry run of [Tx.Invalidate]. The roots must have passed [CheckEdges].
	Fallout(roots []artifact.Edge) (*artifact.Fallout, error)
	// Removal is a dry run of [Tx.Remove] with force.
	Removal(code artifact.Digest) (*artifact.Removal, error)
	// PeekClaim returns what [Tx.Claim] would answer at the given time, and whether it would write.
	PeekClaim(c *artifact.Claim, now time.Time) (_ artifact.Lease, writes bool)

	// Names yields each name after the given one, in order, with its code.
	Names(after string) iter.Seq2[string, artifact.Digest]
	// NamesOf returns the names that point at a code, in order.
	NamesOf(code artifact.Digest) []string
	// History lists what a name has pointed at, newest first.
	History(name string) ([]artifact.Binding, error)
	// Codes yields, in order, the hashes after the given one that start with some lower-case hexadecimal digits.
	Codes(digits string, after artifact.Digest) iter.Seq[artifact.Digest]
	// StatePage is like [View.State] with up to limit entries, newest first, after
	// skipping some. It also counts all the valid entries.
	StatePage(code artifact.Digest, skip, limit int) (_ *artifact.State, total int, _ error)

	// Blob returns the blob with the given digest.
	Blob(digest artifact.Digest) (artifact.Blob, error)
	// Object returns the object under key.
	Object(key ObjectKey) (Object, error)
	// FindObject is like [View.Object], but is as quick for an absent object as for one that is there.
	FindObject(key ObjectKey) (object Object, found bool)
	// LiveObject is like [View.Object], but an object that has expired by now is absent.
	LiveObject(key ObjectKey, now time.Time) (Object, error)

	// Objects lists up to limit objects of one scope, in order, whose keys start with that of prefix and are not below from.
	Objects(prefix ObjectKey, from string, limit int, now time.Time) *artifact.Writes
	// Written is a dry run of [Tx.Purge].
	Written(p *Purge) *artifact.Writes

	// Space gives the scopes, namespaces and quotas that a reader may see. At [Version1] it reads every object and entry.
	Space(visible Visibility) *artifact.SpaceReport
	// LargestCodes gives up to [MaxListed] of the codes that a reader may see. It reads all their entries.
	LargestCodes(visible Visibility) []artifact.SpaceUse
	// Quotas lists those that a reader may know of, each with the part of its usage that the reader may see.
	Quotas(visible Visibility) []artifact.Quota
	// ScopeUsage sums up the visible namespaces of a scope. It counts no blobs.
	ScopeUsage(scope Scope, visible Visibility) artifact.Usage
	// Collectable returns what a collection would free at the given time, and what more with no retention.
	Collectable(now time.Time) (collectable, retained int64)
	// HasQuotas reports whether any quota is set, and HasQuota whether one covers an object.
	HasQuotas() bool
	HasQuota(key ObjectKey) bool
	// CheckQuota refuses a write of so many bytes that it would evict all that a quota covers, and then itself.
	CheckQuota(scope Scope, namespace string, size int64) error
	// OverQuota reports whether [Tx.EvictOverQuota] has anything to do.
	OverQuota() bool

	// Tokens lists the tokens by name.
	Tokens() ([]artifact.Token, error)
	// AuditLog returns a page of the records whose serials are above after, oldest first.
	AuditLog(after uint64) []artifact.AuditRecord

	// PermanentBytes is the part of the usage that eviction cannot free. It reads a row of every entry.
	PermanentBytes() int64
	// Evictable reports whether [Tx.Evict] has anything to do.
	Evictable(limit int64) bool
	// DatabaseEvictable reports whether the store has a bucket, and [Tx.EvictFromDatabase] has anything to do.
	DatabaseEvictable(limit int64) bool
	// Prunable reports whether a [Tx.Prune] at the given time would drop anything.
	Prunable(now time.Time) bool
	// HoldsEnded reports whether a [Tx.EndHolds] at the given time would end any hold.
	HoldsEnded(now time.Time) bool
}

// A Tx is a change in progress. What a method does to a given state never changes.
type Tx interface {
	View

	// Publish stores a code, points a name at it and adds the entries that are new.
	// The publication must have passed [CheckPublication].
	Publish(p *artifact.Publication) error
	// Sign adds signatures to a stored code, its names and its valid entries. It refuses one that is of other bytes.
	Sign(set *artifact.SignatureSet) error
	// Tag points a name at a stored code. The name must have passed [CheckName].
	Tag(name string, code artifact.Digest) (*artifact.Move, error)
	// Untag deletes a name with its history, and invalidates what depends on the name.
	Untag(name string) (*artifact.Fallout, error)
	// Rollback points a name at the newest other code in its history that has not been
	// rolled back. Unless from is zero, it refuses if the name does not point at from.
	Rollback(name string, from artifact.Digest) (*artifact.Move, error)
	// Remove deletes a code with its names and all its entries, which pinned revisions lose
	// too. If entries of other codes depend on it, it refuses, or with force invalidates them.
	Remove(code artifact.Digest, force bool) (*artifact.Removal, error)
	// Reset closes a code's precompiled entries and counts them. With all it closes
	// the jit entries too, and forgets the frame state and the inherited edges.
	Reset(code artifact.Digest, all bool) (dropped int, err error)
	// ResetEntries closes the entries whose origins match, and counts them. The filter must have passed [CheckResetFilter].
	ResetEntries(filter artifact.OriginFilter) (dropped int, err error)
	// Invalidate closes every entry that reaches one of the roots, and refuses the
	// compiles under way that would. The roots must have passed [CheckEdges].
	Invalidate(roots []artifact.Edge) (*artifact.Fallout, error)
	// SetStrategy sets how workers serve a code. It must have passed [CheckStrategy].
	SetStrategy(code artifact.Digest, strategy artifact.Strategy) error
	// Claim grants, renews or releases a compile lease. It takes no revision. The
	// claim must have passed [CheckClaim].
	Claim(c *artifact.Claim) (artifact.Lease, error)

	// PutObject points key at a blob. The key must have passed its Check.
	PutObject(key ObjectKey, blob artifact.Blob) error
	// SetObject is [Tx.PutObject] with conditions and an expiry. It reports whether the conditions held.
	SetObject(key ObjectKey, blob artifact.Blob, options SetOptions) (bool, error)
	// SetTTL changes when an object expires. It reports false if there is no
	// object, or if ttl is zero and the object already has no expiry.
	SetTTL(key ObjectKey, ttl TTL) (bool, error)
	// DeleteObject removes the object under key.
	DeleteObject(key ObjectKey) error
	// DeleteObjects removes the objects under keys, and counts those that had not expired.
	DeleteObjects(keys []ObjectKey) (deleted int, err error)

	// CreateToken adds a token, replacing an expired one of that name. The
	// request must have passed [CheckTokenRequest].
	CreateToken(r *artifact.TokenRequest) (artifact.Token, error)
	// RevokeToken removes a token.
	RevokeToken(name string) error
	// Audit records the change in the audit log.
	Audit(trail Trail, action, subject string)
	// Revised reports whether the change has had an effect so far.
	Revised() bool

	// Touch records that an item was read at a revision. It may be gone by now.
	Touch(item Item, revision artifact.Revision)
	// CountHits adds to a code's hits, if it is stored, and records a use. It takes no revision.
	CountHits(code artifact.Digest, count HitCount)
	// Evict works towards a usage of limit bytes: it frees unused blobs, and then
	// the least recently used objects, jit entries and entries of jobs. It counts what it evicted.
	Evict(limit int64) (evicted int, err error)
	// EvictFromDatabase is like Evict, for a limit on what stays on every node of a cluster with a bucket. It prefers small items.
	EvictFromDatabase(limit int64) (evicted int, err error)
	// SetQuotas sets quotas, and removes those whose limit is 0. They must have passed [CheckQuotas].
	SetQuotas(quotas []artifact.Quota) error
	// EvictOverQuota evicts a batch of the least recently used items that exceeded quotas cover. [Tx.Evict] does this first.
	EvictOverQuota() (evicted int, err error)
	// Purge removes one page of what a token has written, and returns it. p must come from [ParsePurge].
	Purge(p *Purge) (*artifact.Writes, error)
	// Hold keeps all the objects from eviction and returns true. It holds none if one is absent
	// or they would exceed the limit, or nine tenths of a quota. It never shortens a hold, and takes no revision.
	Hold(h *Hold) (bool, error)
	// EndHolds makes a batch of the objects whose holds have expired evictable again.
	EndHolds()
	// Expire drops closed entries and other history that is at least age old, so that the revisions before
	// it can no longer be pinned and a collection frees its blobs. It stops after
	// about limit entries, if that is not 0, and counts those it dropped.
	Expire(age time.Duration, limit int) (dropped int, err error)
	// Prune drops a batch of the requests, events, objects and unused blobs that have expired.
	Prune()
	// Collect frees the codes that have neither a name, an entry nor a place in a
	// name's history, and every blob that nothing refers to.
	Collect() (freed artifact.Collection, err error)

	// AttachBucket ties the store to a bucket, unless it has a claim as late. To recover, the store must be empty.
	AttachBucket(a Attachment) error
	// SetSuspect marks or clears a placement, if it still has that key.
	SetSuspect(key BucketKey, suspect bool)
	// DropTombstones forgets objects that have been deleted from the bucket.
	DropTombstones(keys []BucketKey)
	// NextEpoch raises the bucket's epoch.
	NextEpoch()

	// Upgrade raises the version of the state, unless it is that high already. It takes no revision.
	Upgrade(version Version) error
	// Restore applies one step, and reports whether it must be repeated.
	Restore(step *RestoreStep) (more bool, err error)
	// NewHistory makes every watcher and client resync. That is needed once
	// changes that they have seen may have been lost.
	NewHistory()
	// SkipRevisions advances the revision past any that a lost history could have reached, and
	// refuses every earlier one as a pin. No replicated command may call it.
	SkipRevisions()
}
