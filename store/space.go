package store

import (
	"cmp"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Space reads the counters of usage.go.
func (v *view) Space(visible storeapi.Visibility) *artifact.SpaceReport {
	if v.head.ownersCounted == 0 { // version 1 has no counters, so count as the upgrade will
		tx := v.scratch(time.Time{})
		_ = tx.Upgrade(storeapi.Version2) // fails only for an unknown version
		v = &tx.view
	}
	space := &artifact.SpaceReport{Scopes: []artifact.SpaceUse{}, Namespaces: []artifact.SpaceUse{}, Codes: []artifact.SpaceUse{}, Quotas: v.Quotas(visible)}
	for a, u := range v.accounts(nil) {
		if !visible(a.scope, a.namespace) {
			continue
		}
		name := a.scope.Name()
		space.Namespaces = append(space.Namespaces, artifact.SpaceUse{
			Scope: name, Namespace: a.namespace, Entries: u.entries, Objects: u.objects, Bytes: u.bytes, Quota: v.number(quotasTable, a.key()),
		})
		if len(space.Scopes) == 0 || space.Scopes[len(space.Scopes)-1].Scope != name {
			space.Scopes = append(space.Scopes, artifact.SpaceUse{Scope: name, Quota: v.number(quotasTable, account{scope: a.scope}.key())})
		}
		scope := &space.Scopes[len(space.Scopes)-1]
		scope.Entries, scope.Objects, scope.Bytes = scope.Entries+u.entries, scope.Objects+u.objects, scope.Bytes+u.bytes
	}
	sortLargestFirst(space.Scopes)
	sortLargestFirst(space.Namespaces)
	return space
}

func sortLargestFirst(list []artifact.SpaceUse) {
	slices.SortStableFunc(list, func(a, b artifact.SpaceUse) int { return cmp.Compare(b.Bytes, a.Bytes) })
}

func (v *view) LargestCodes(visible storeapi.Visibility) []artifact.SpaceUse {
	list := []artifact.SpaceUse{}
	for _, scope := range v.scopesWith(codesTable) {
		if visible(scope, artifact.CodesNamespace) {
			list = append(list, v.in(scope).spaceByCode()...)
		}
	}
	sortLargestFirst(list)
	return list[:min(len(list), storeapi.MaxListed)]
}

func (v *view) Quotas(visible storeapi.Visibility) []artifact.Quota {
	list := []artifact.Quota{}
	for _, q := range v.quotas(nil) {
		scope, err := storeapi.ParseScope(q.Scope)
		if err != nil { // a pattern, which a token's own pattern matches as it would a name
			scope = storeapi.Scope(q.Scope)
		}
		for a, u := range v.covered(&q) {
			if visible(a.scope, a.namespace) {
				q.Used += u.bytes
			}
		}
		if q.Used > 0 || visible(scope, q.Namespace) {
			list = append(list, q.Quota)
		}
	}
	return list
}

// spaceByCode counts the closed entries too, since the scope is charged for them. A blob counts once in each code that has it.
func (v *view) spaceByCode() (list []artifact.SpaceUse) {
	for key, row := range v.kv.Scan(codesTable, nil, nil) {
		use := artifact.SpaceUse{Scope: v.kv.scope.Name(), Code: digestAt(key), Names: v.NamesOf(digestAt(key)), Entries: int64(v.countEntries(digestAt(key)))}
		blobs, label := sourceBlobs(new(decode[artifact.Code](row))), ""
		for _, row := range v.kv.Scan(entriesTable, key, nil) {
			r := decode[artifact.Record](row)
			blobs, label = append(blobs, r.Blobs()...), cmp.Or(storeapi.LabelOf(&r.Entry), label)
			use.Bytes += int64(len(row))
		}
		for blob := range distinct(blobs) {
			use.Bytes += blob.Size
		}
		if len(use.Names) == 0 && label != "" {
			use.Names = []string{label}
		}
		list = append(list, use)
	}
	return list
}

// scratch begins a change that nobody else will see.
func (v *view) scratch(now time.Time) *txn {
	tx := &txn{change: storeapi.Change{Index: v.kv.Head().Index + 1, Time: now}}
	tx.begin(v.kv.Scratch())
	return tx
}

// Collectable runs the real collection on a copy of the view, so that the two cannot disagree.
func (v *view) Collectable(now time.Time) (collectable, retained int64) {
	tx := v.scratch(now)
	collect := func(retention time.Duration) int64 { // both steps fail only during a restore
		before := tx.head.usage.Bytes // Collect alone would leave out the records of the entries that expire
		_, _ = tx.Expire(retention, 0)
		_, _ = tx.Collect()
		return before - tx.head.usage.Bytes
	}
	return collect(artifact.Retention), collect(0)
}
