package store

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// Eviction for a quota needs no index of its own. It walks recencyTable, passes over the items of others,
// and keeps its place in the quota's row. No item that the quota covers is before that place: a use only
// moves an item later, a write goes to the end, and [txn.rewindQuotas] deals with the rest.
const quotasTable kv.Table = "quotas" // patternMark if it has a pattern, scope, 0, namespace → limit, key in recencyTable

// A writer can make up any number of namespaces and scopes, so checking a quota must not add up their accounts.
const quotaUsageTable kv.Table = "quota-usage" // key in quotasTable → the sum of the usageRecords that it covers

// patternMark keeps the quotas on patterns together, since each write must try them all.
const patternMark = "*"

// quotaWalk bounds the rows of recencyTable that one change reads for quotas.
const quotaWalk = 1 << 14

type quota struct {
	artifact.Quota
	from []byte
}

func (q *quota) key() []byte {
	key := q.Scope + "\x00" + q.Namespace
	if strings.HasSuffix(q.Scope, "*") {
		key = patternMark + key
	}
	return []byte(key)
}

func parseQuota(key, row []byte) (q quota) {
	q.Scope, q.Namespace, _ = strings.Cut(strings.TrimPrefix(string(key), patternMark), "\x00")
	limit, n := binary.Varint(row)
	q.Limit, q.from = limit, row[n:]
	return q
}

func (tx *txn) putQuota(q quota) {
	tx.kv.Put(quotasTable, q.key(), append(binary.AppendVarint(nil, q.Limit), q.from...))
}

func (q *quota) covers(a account) bool {
	if q.Namespace != "" && q.Namespace != a.namespace {
		return false
	}
	if prefix, isPattern := strings.CutSuffix(q.Scope, "*"); isPattern { // as in a token, d* does not stand for the default scope
		return strings.HasPrefix(string(a.scope), prefix)
	}
	return q.Scope == a.scope.Name()
}

func (v *view) quotas(prefix []byte) (all []quota) {
	for key, row := range v.kv.Scan(quotasTable, prefix, nil) {
		all = append(all, parseQuota(key, row))
	}
	return all
}

func (v *view) HasQuotas() bool { return v.hasRows(quotasTable, nil) }

// quotasOn lists the quotas that cover an account.
func (v *view) quotasOn(a account) []quota {
	if !v.HasQuotas() {
		return nil
	}
	found := slices.DeleteFunc(v.quotas([]byte(patternMark)), func(q quota) bool { return !q.covers(a) })
	for _, key := range [][]byte{account{scope: a.scope}.key(), a.key()} {
		if row := v.kv.Get(quotasTable, key); row != nil {
			found = append(found, parseQuota(key, row))
		}
	}
	return found
}

func (v *view) HasQuota(key storeapi.ObjectKey) bool { return len(v.quotasOn(accountOf(key))) > 0 }

// covered yields the accounts that a quota covers.
func (v *view) covered(q *quota) iter.Seq2[account, usageRecord] {
	prefix, isPattern := strings.CutSuffix(q.Scope, "*")
	if !isPattern {
		prefix += "\x00" + q.Namespace
	}
	return func(yield func(account, usageRecord) bool) {
		for a, u := range v.accounts([]byte(prefix)) {
			if q.covers(a) && !yield(a, u) {
				return
			}
		}
	}
}

func (v *view) used(q *quota) usageRecord {
	return parseUsageRecord(v.kv.Get(quotaUsageTable, q.key()))
}

func (tx *txn) SetQuotas(quotas []artifact.Quota) error {
	if err := tx.checkNotRestoring(); err != nil {
		return err
	}
	for _, given := range quotas {
		q := quota{Quota: given}
		tx.kv.Delete(quotaUsageTable, q.key())
		if q.Limit > 0 {
			var sum usageRecord
			for _, u := range tx.covered(&q) {
				sum.add(u, 1)
			}
			tx.addUsage(quotaUsageTable, q.key(), sum)
			tx.putQuota(q)
			tx.takeRevision()
		} else if tx.kv.Get(quotasTable, q.key()) != nil {
			tx.kv.Delete(quotasTable, q.key())
			tx.takeRevision()
		}
	}
	if !tx.Revised() {
		return artifact.Refuse(artifact.NotFound, "there is no such quota to remove")
	}
	if len(tx.quotas(nil)) > storeapi.MaxQuotas {
		return artifact.Refuse(artifact.Conflict, "a store has at most %d quotas; one on a pattern such as pr-* covers many scopes", storeapi.MaxQuotas)
	}
	return nil
}

func (v *view) CheckQuota(scope storeapi.Scope, namespace string, size int64) error {
	for _, q := range v.quotasOn(account{scope, namespace}) {
		if size > q.Limit {
			return artifact.Refuse(artifact.TooLarge, "this write of %s is larger than the quota of %s on %s",
				humanize.IBytes(uint64(size)), humanize.IBytes(uint64(q.Limit)), storeapi.DescribeQuota(q.Quota))
		}
	}
	return nil
}

// checkCodesFit refuses a change that has added more to its scope's codes than eviction can make room for.
// The charges must have been written.
func (tx *txn) checkCodesFit() error {
	added := max(tx.addedToCodes, tx.namedSource)
	if added == 0 {
		return nil
	}
	if err := tx.CheckQuota(tx.kv.scope, artifact.CodesNamespace, tx.addedToCodes); err != nil || !tx.addedUnevictable {
		return err
	}
	for _, q := range tx.quotasOn(tx.codesAccount()) {
		if tx.used(&q).bytes <= q.Limit {
			continue
		}
		var needed int64
		for a := range tx.covered(&q) {
			if a.namespace == artifact.CodesNamespace {
				needed += tx.in(a.scope).unevictableBytes()
			}
		}
		if needed > q.Limit { // the sum is not given, since it may count other scopes
			return artifact.Refuse(artifact.TooLarge,
				"another %s does not fit in the quota of %s on %s, since loaded models and replaced entries are not evicted; see du, then rm one or have the quota raised",
				humanize.IBytes(uint64(added)), humanize.IBytes(uint64(q.Limit)), storeapi.DescribeQuota(q.Quota))
		}
	}
	return nil
}

// unevictableBytes is what the scope's codes would be charged for once all had been evicted that can be.
func (v *view) unevictableBytes() int64 {
	evictable := v.evictableSerials()
	blobs, total := v.permanent(evictable)
	for key, row := range v.kv.Scan(codesTable, nil, nil) {
		if !v.hasOnlyEntriesIn(evictable, digestAt(key)) { // otherwise, unless it has a name, it goes with the last
			blobs = append(blobs, sourceBlobs(new(decode[artifact.Code](row)))...)
		}
	}
	for blob := range distinct(blobs) {
		total += blob.Size
	}
	return total
}

// hasOnlyEntriesIn reports whether a code has entries, valid or closed, and all their serials are in a set.
func (v *view) hasOnlyEntriesIn(serials map[int64]bool, code artifact.Digest) (has bool) {
	for key := range v.kv.Scan(entriesTable, code[:], nil) {
		if !serials[locationAt(key).serial] {
			return false
		}
		has = true
	}
	return has
}

// countNaming must come before a code gets a name or a binding. The first keeps its source from being evicted.
func (tx *txn) countNaming(hash artifact.Digest) {
	if !tx.HasQuotas() || tx.hasRows(codeNamesTable, hash[:]) || tx.isInHistory(hash) {
		return
	}
	for blob := range distinct(sourceBlobs(new(tx.code(hash)))) {
		tx.namedSource += blob.Size
		tx.addedUnevictable = true
	}
}

// holdsFitQuotas reports whether so many more bytes can be held. As in the whole store, a tenth stays for new uploads.
func (v *view) holdsFitQuotas(added map[account]int64) bool {
	for a := range added {
		for _, q := range v.quotasOn(a) {
			held := v.used(&q).held
			for other, size := range added {
				if q.covers(other) {
					held += size
				}
			}
			if held > q.Limit-q.Limit/10 {
				return false
			}
		}
	}
	return true
}

// rewindQuotas is for an item that enters recencyTable anywhere but at its end.
func (tx *txn) rewindQuotas(item storeapi.Item, stamp int64) {
	key := itemRowKey(stamp, item)
	for _, q := range tx.quotasOn(accountOfItem(item)) {
		if bytes.Compare(key, q.from) < 0 {
			q.from = key
			tx.putQuota(q)
		}
	}
}

// exceeded lists the quotas that eviction has work to do for. One on a namespace comes before
// that on its scope, and those on patterns are last, since each may bring the next within its limit.
func (v *view) exceeded() []quota {
	over := slices.DeleteFunc(v.quotas(nil), func(q quota) bool { return v.used(&q).bytes <= q.Limit || !v.mayHaveItems(&q) })
	slices.Reverse(over)
	return over
}

// mayHaveItems returns false if a short walk shows that a quota covers nothing evictable.
func (v *view) mayHaveItems(q *quota) bool {
	walked := 0
	for key := range v.kv.Scan(recencyTable, nil, q.from) {
		if walked++; walked > quotaWalk/16 || q.covers(accountOfItem(itemAt(key))) {
			return true
		}
	}
	return v.framesNeedStamps()
}

func (v *view) OverQuota() bool { return len(v.exceeded()) > 0 }

func (tx *txn) EvictOverQuota() (evicted int, err error) {
	if err := tx.checkNotRestoring(); err != nil {
		return 0, err
	}
	if tx.framesNeedStamps() {
		tx.stampFrames()
	}
	tx.writeCharges()
	over := tx.exceeded()
	for _, q := range over { // each gets a share of the batch, so that a busy writer does not keep the others over theirs
		evicted += tx.evictFor(q, max(evictBatch/len(over), 8), max(quotaWalk/len(over), 256))
	}
	return evicted, nil
}

func (tx *txn) evictFor(q quota, batch, walk int) (evicted int) {
	excess := tx.used(&q).bytes - q.Limit
	for key := range tx.kv.Scan(recencyTable, nil, q.from) {
		if excess <= 0 || evicted == batch || walk == 0 {
			break
		}
		if a := accountOfItem(itemAt(key)); q.covers(a) {
			before := tx.charges[a].bytes
			tx.evictItem(itemAt(key))
			excess -= before - tx.charges[a].bytes
			evicted++
		}
		q.from = key
		walk--
	}
	tx.putQuota(q)
	tx.writeCharges()
	return evicted
}
