package store

import (
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// isRoot is the cause of an entry to which no other entry led.
const isRoot = -1

// An invalidation is the set of valid entries found by following backedges from some roots.
// Building one only reads, so it also serves a dry run; [txn.applyInvalidation] writes it.
// It starts in its view's scope, and reaches the dependents in any other.
type invalidation struct {
	*view
	edges    []scopedEdge // those followed, except edges on entries; and those that only a mask needs
	followed map[scopedEdge]bool
	found    []invalidated  // in the order found
	includes map[int64]bool // by serial

	// It closes no entry of the scopes that its writer shares. But it hides them from
	// the writer's own scope (mask.go), and so goes on to their dependents there.
	shared storeapi.Scopes
	hidden []invalidated // that have yet to be followed
	hides  map[int64]bool
}

// An invalidated entry was reached by an edge.
type invalidated struct {
	dependent
	via   scopedEdge
	after int // the index of the entry that led there, or isRoot
}

func (v *view) newInvalidation() *invalidation {
	return &invalidation{view: v, followed: map[scopedEdge]bool{}, includes: map[int64]bool{}}
}

func (l *layers) newInvalidation() *invalidation {
	inv := l.view.newInvalidation()
	inv.shared, inv.hides = l.scopes.Shared(), map[int64]bool{}
	return inv
}

// survivor finds a scope's entry with an ID, if it is valid and stays so after the invalidation.
func (inv *invalidation) survivor(scope storeapi.Scope, id artifact.Digest) (loc entryLocation, survives bool) {
	loc, valid := inv.in(scope).locateValid(id)
	return loc, valid && !inv.includes[loc.serial]
}

// propagate adds the dependents of each entry and of its code, breadth first, until there are no more.
func (inv *invalidation) propagate() *invalidation {
	followEntry := func(d dependent, scope storeapi.Scope, cause int) {
		inv.followIn(scopedEdge{edgeTo(artifact.OnEntry, d.id), scope}, cause)
		inv.followIn(scopedEdge{onCode(d.loc.code), scope}, cause)
	}
	for i := 0; i < len(inv.found) || len(inv.hidden) > 0; {
		if len(inv.hidden) > 0 {
			next := inv.hidden[0]
			inv.hidden = inv.hidden[1:]
			followEntry(next.dependent, inv.kv.scope, next.after)
		} else {
			followEntry(inv.found[i].dependent, inv.found[i].scope, i)
			if inv.found[i].scope == inv.kv.scope { // or a shared copy would take its place
				inv.hideEntry(inv.found[i].id, i)
			}
			i++
		}
	}
	return inv
}

// follow is followIn for an edge in the scope where the invalidation starts.
func (inv *invalidation) follow(e artifact.Edge, cause int) { inv.followIn(inv.here(e), cause) }

// followIn adds the entries that have the edge e and, if it leads to a code, those with an
// edge on one of its names. cause is the index of the entry that led here, or isRoot.
func (inv *invalidation) followIn(e scopedEdge, cause int) {
	if e.Kind != artifact.OnEntry {
		if inv.followed[e] {
			return
		}
		inv.followed[e], inv.edges = true, append(inv.edges, e)
	}
	for d := range inv.dependents(e) {
		inv.add(invalidated{d, e, cause})
	}
	if e.Kind == artifact.OnCode {
		for _, name := range inv.in(e.Scope).NamesOf(target(e.Edge)) {
			inv.followIn(scopedEdge{onName(name), e.Scope}, cause)
		}
	}
	if e.Scope == inv.kv.scope {
		inv.hideDependents(e.Edge, cause)
	}
}

func (inv *invalidation) add(entry invalidated) {
	if serial := entry.loc.serial; !inv.includes[serial] && !inv.isClosed(serial) {
		inv.includes[serial], inv.found = true, append(inv.found, entry)
	}
}

// addRoot adds an entry that a root names.
func (inv *invalidation) addRoot(loc entryLocation, id artifact.Digest, root artifact.Edge) {
	inv.add(invalidated{dependent{loc, id, inv.kv.scope}, inv.here(root), isRoot})
}

// describe lists the entries of the scope where the invalidation starts, since its user may know of no other.
// It leaves out those of a code, unless that is zero. The entries to which an unlisted one led become roots.
func (inv *invalidation) describe(without artifact.Digest) []artifact.Fallen {
	list, index := []artifact.Fallen{}, make([]int, len(inv.found))
	for i, entry := range inv.found {
		if entry.scope != inv.kv.scope || entry.loc.code == without {
			index[i] = isRoot
			continue
		}
		fallen := artifact.Fallen{Code: entry.loc.code, Entry: entry.id, Via: public(entry.via.Edge), After: isRoot}
		if entry.after != isRoot {
			fallen.After = index[entry.after]
		}
		index[i], list = len(list), append(list, fallen)
	}
	return list
}

// entries describes all the entries of the scope.
func (inv *invalidation) entries() []artifact.Fallen { return inv.describe(artifact.Digest{}) }

// planInvalidation starts from a user's roots. Besides its dependents, a root
// invalidates its own entries: the entry that it names, or all those of its code or label.
func (l *layers) planInvalidation(roots []artifact.Edge) *invalidation {
	inv := l.newInvalidation()
	for _, root := range roots {
		digest, exists := target(root), true
		var loc entryLocation
		switch root.Kind {
		case artifact.OnEntry:
			loc, exists = l.locateValid(digest)
			if l.Version() >= storeapi.Version2 { // a reader may share a scope that has it, even if the writer does not
				inv.edges = append(inv.edges, inv.here(root))
				inv.hideEntry(digest, isRoot)
			}
		case artifact.OnName:
			digest, exists = l.codeNamed(root.To)
		}
		switch {
		case !exists: // it can still have dependents
			inv.follow(root, isRoot)
		case root.Kind == artifact.OnEntry:
			inv.addRoot(loc, digest, root)
		default:
			inv.follow(edgeTo(ownedBy, digest), isRoot)
			inv.follow(onCode(digest), isRoot)
		}
	}
	for _, root := range roots {
		if root.Kind == artifact.OnName {
			inv.addLabelled(root)
		}
	}
	return inv.propagate()
}

// addLabelled adds the entries whose label is a root's name, since lists show them under it.
func (inv *invalidation) addLabelled(root artifact.Edge) {
	for loc := range inv.matching(artifact.OriginFilter{Label: root.To}) {
		if id := inv.kv.Get(validTable, loc.key()); id != nil {
			inv.addRoot(loc, digestAt(id), root)
		}
	}
	if inv.Version() < storeapi.Version2 {
		return
	}
	inv.follow(onLabel(root.To), isRoot)
	for _, scope := range inv.shared {
		v := inv.in(scope)
		for loc := range v.matching(artifact.OriginFilter{Label: root.To}) {
			if id := v.kv.Get(validTable, loc.key()); id != nil {
				inv.hide(dependent{loc, digestAt(id), scope}, isRoot)
			}
		}
	}
}

// hideDependents finds the entries of the shared scopes that have an edge.
func (inv *invalidation) hideDependents(e artifact.Edge, cause int) {
	for _, scope := range inv.shared {
		for d := range inv.dependents(scopedEdge{e, scope}) {
			if d.scope == inv.kv.scope { // the edge was transferred to it in the shared scope
				inv.add(invalidated{d, inv.here(e), cause})
			} else if slices.Contains(inv.shared, d.scope) {
				inv.hide(d, cause)
			}
		}
		if e.Kind == artifact.OnCode {
			for _, name := range inv.in(scope).NamesOf(target(e)) {
				if _, shadowed := inv.codeNamed(name); !shadowed {
					inv.follow(onName(name), cause)
				}
			}
		}
	}
}

func (inv *invalidation) hide(d dependent, cause int) {
	if serial := d.loc.serial; !inv.hides[serial] && !inv.isClosed(serial) {
		inv.hides[serial], inv.hidden = true, append(inv.hidden, invalidated{dependent: d, after: cause})
	}
}

// hideEntry hides the entries of the shared scopes that have an ID.
func (inv *invalidation) hideEntry(id artifact.Digest, cause int) {
	for _, scope := range inv.shared {
		if loc, valid := inv.in(scope).locateValid(id); valid {
			inv.edges = append(inv.edges, inv.here(edgeTo(artifact.OnEntry, id)))
			inv.hide(dependent{loc, id, scope}, cause)
		}
	}
}
