package store

import (
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A writer cannot close the entries of a shared scope. But if it has invalidated something that one of them
// depends on, or has given a name that one depends on to other code, that entry is wrong for those who read
// the writer's scope first. So is whatever was built on that entry, in any of their scopes. A mask shows such
// entries as closed. It is worked out at each read, since the writer need not have named the reader's scopes.
type mask struct {
	*layers
	pin    artifact.Revision // later changes do not count; 0 for none
	hiders []*hider
}

// A hider finds what the changes in one scope hide. It builds only the part of the graph that it is asked about.
type hider struct {
	*mask
	scope   *view
	entries map[int64]*graphNode // by serial
	targets map[scopedEdge]*graphNode
}

// A graphNode is an entry, or all the entries that an edge leads to.
type graphNode struct {
	knew       artifact.Revision // its writer had seen the hider's changes up to here, so those do not hide it
	hiddenAt   artifact.Revision // the last change that hides it, or 0
	dependents []*graphNode
}

func (n *graphNode) hide(at artifact.Revision) {
	if at > max(n.hiddenAt, n.knew) {
		n.hiddenAt = at
		for _, dependent := range n.dependents {
			dependent.hide(at)
		}
	}
}

func (n *graphNode) dependOn(other *graphNode) {
	other.dependents = append(other.dependents, n)
	n.hide(other.hiddenAt)
}

// newMask returns the mask as of a revision, or now if that is 0.
func (l *layers) newMask(pin artifact.Revision) *mask {
	m := &mask{layers: l, pin: pin}
	for _, scope := range l.scopes[:len(l.scopes)-1] {
		if v := l.in(scope); v.hasRows(invalidatedTable, nil) || v.hasRows(namesTable, nil) || v.hasRows(oldNamesTable, nil) {
			m.hiders = append(m.hiders, &hider{m, v, map[int64]*graphNode{}, map[scopedEdge]*graphNode{}})
		}
	}
	return m
}

// isCurrent reports whether a record is valid at the mask's revision, hidden or not.
func (m *mask) isCurrent(r *artifact.Record) bool {
	return r.Closed == 0 && m.pin == 0 || m.pin != 0 && r.ValidAt(m.pin)
}

// apply returns a record of one of the scopes as the reader sees it.
func (m *mask) apply(scope storeapi.Scope, serial int64, r artifact.Record) artifact.Record {
	if scope != m.scopes.Own() {
		r.Scope = scope.Name()
	}
	for _, h := range m.hiders {
		if !m.isCurrent(&r) {
			break
		}
		if at := h.entry(scope, serial, r).hiddenAt; at != 0 {
			r.Closed, r.Cause = max(at, r.Published), "hidden by an invalidation or a name in scope "+h.scope.kv.scope.Name()
		}
	}
	return r
}

// hides reports whether the reader does not get a valid entry.
func (m *mask) hides(scope storeapi.Scope, loc entryLocation) bool {
	return len(m.hiders) > 0 && m.apply(scope, loc.serial, m.in(scope).record(loc)).Closed != 0
}

// hiddenSince returns the last revision after began that hid something which a new record depends on, or 0.
func (m *mask) hiddenSince(r *artifact.Record, began artifact.Revision) (at artifact.Revision) {
	for _, h := range m.hiders {
		n := &graphNode{knew: began}
		for _, e := range m.layeredEdges(r) {
			if e.Kind != labelled { // as in one scope, it refuses no compile
				h.follow(n, e, began)
			}
		}
		at = max(at, n.hiddenAt)
	}
	return at
}

// isBehind reports whether the reader looks in a scope only after the hider's, or not at all.
func (h *hider) isBehind(scope storeapi.Scope) bool {
	position := slices.Index(h.scopes, scope)
	return position < 0 || position > slices.Index(h.scopes, h.scope.kv.scope)
}

func (h *hider) entry(scope storeapi.Scope, serial int64, r artifact.Record) *graphNode {
	if n, known := h.entries[serial]; known {
		return n
	}
	n, edges := &graphNode{knew: r.Published}, edgesOf(&r)
	h.entries[serial] = n
	if h.isBehind(scope) {
		n.knew = 0
		n.hide(h.invalidatedAfter(edgeTo(artifact.OnEntry, r.ID()), r.Published))
		if r.Origin.Label != "" {
			n.hide(h.invalidatedAfter(onLabel(r.Origin.Label), r.Published))
		}
	}
	for _, e := range edges {
		h.follow(n, scopedEdge{e, scope}, r.Published)
	}
	for _, e := range h.transferredEdges(serial) {
		h.follow(n, e, r.Published)
	}
	return n
}

// follow adds to the graph one edge of an entry that was published at a revision.
func (h *hider) follow(n *graphNode, e scopedEdge, published artifact.Revision) {
	isBehind := h.isBehind(e.Scope)
	if isBehind {
		n.hide(h.invalidatedAfter(e.Edge, published))
	}
	if !slices.Contains(h.scopes, e.Scope) {
		return
	}
	switch e.Kind {
	case artifact.OnEntry, artifact.OnCode:
		n.dependOn(h.target(e))
	case artifact.OnName:
		code, _, named := h.in(e.Scope).codeNamedAt(e.To, h.pin)
		if !named {
			return
		}
		h.follow(n, scopedEdge{onCode(code), e.Scope}, published)
		if other, since, shadows := h.scope.codeNamedAt(e.To, h.pin); isBehind && shadows && other != code && (h.pin == 0 || since <= h.pin) {
			n.hide(max(since, 1)) // a name from version 1 has no revision
		}
	}
}

// target returns the node for the entry or the code that an edge leads to.
func (h *hider) target(e scopedEdge) *graphNode {
	if n, known := h.targets[e]; known {
		return n
	}
	n, v := &graphNode{}, h.in(e.Scope)
	h.targets[e] = n
	add := func(serial int64, r artifact.Record) {
		if h.isCurrent(&r) {
			n.dependOn(h.entry(e.Scope, serial, r))
		}
	}
	loc, found := entryLocation{code: target(e.Edge)}, true
	if e.Kind == artifact.OnEntry {
		loc, found = v.locate(target(e.Edge))
	}
	switch {
	case !found:
	case e.Kind == artifact.OnEntry && h.pin == 0:
		add(loc.serial, v.withClosing(v.record(loc), loc.serial))
	default: // at a pin, an earlier entry may have had the ID
		for serial, r := range v.records(loc.code, h.pin != 0) {
			if e.Kind == artifact.OnCode || r.ID() == target(e.Edge) {
				add(serial, r)
			}
		}
	}
	return n
}

// invalidatedAfter returns the last revision, after published and up to the pin, at which the hider
// invalidated e's target, or 0. If both of the revisions that it keeps are past the pin, it assumes that there was one.
func (h *hider) invalidatedAfter(e artifact.Edge, published artifact.Revision) artifact.Revision {
	at, before := h.scope.lastInvalidations(edgeKey(e))
	if h.pin != 0 && at > h.pin {
		at = min(before, h.pin)
	}
	if at <= published {
		return 0
	}
	return at
}
