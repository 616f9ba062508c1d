package store

import (
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A writer cannot close the entries of a shared scope. But if it has invalidated something that one of
// them depends on, or has given a name that one depends on to other code, that entry is wrong for its
// own readers. A mask shows such entries as closed to them, however indirect the dependency.
type mask struct {
	shared  *view
	earlier *layers // the scopes in front of the shared one, if any of them could hide an entry
	name    string  // of the shared scope, unless it is the reader's own

	closedAt map[int64]artifact.Revision // by serial; 0 for an entry that stays valid
}

// newMask returns the mask over the entries of the scope at a position.
func (l *layers) newMask(position int) *mask {
	m := &mask{shared: l.in(l.scopes[position])}
	if position > 0 {
		m.name = l.scopes[position].Name()
	}
	canHide := func(scope storeapi.Scope) bool {
		return l.in(scope).hasRows(invalidatedTable, nil) || l.in(scope).hasRows(namesTable, nil)
	}
	if earlier := l.scopes[:position]; slices.ContainsFunc(earlier, canHide) {
		m.earlier, m.closedAt = l.through(earlier), map[int64]artifact.Revision{}
	}
	return m
}

// apply returns a record as the reader sees it.
func (m *mask) apply(serial int64, r artifact.Record) artifact.Record {
	r.Scope = m.name
	if m.earlier != nil && r.Closed == 0 {
		if r.Closed = m.hiddenAt(serial, &r); r.Closed != 0 {
			r.Cause = "hidden by an invalidation or a name in a scope before " + m.name + ","
		}
	}
	return r
}

// hiddenAt returns the revision from which an entry is hidden, or 0.
func (m *mask) hiddenAt(serial int64, r *artifact.Record) artifact.Revision {
	if at, known := m.closedAt[serial]; known {
		return at
	}
	m.closedAt[serial] = 0 // which ends a cycle
	edges := edgesOf(r)
	for _, e := range m.shared.transferredEdges(serial) {
		edges = append(edges, e.Edge)
	}
	var at artifact.Revision
	if r.Origin.Label != "" {
		at = m.brokenAfter(onName(r.Origin.Label), r.Published)
	}
	for i := 0; i < len(edges) && at == 0; i++ {
		if at = m.brokenAfter(edges[i], r.Published); at == 0 {
			at = m.hiddenThrough(edges[i], r.Published)
		}
	}
	if at != 0 { // those on a cycle with it may have been taken for valid
		clear(m.closedAt)
	}
	m.closedAt[serial] = at
	return at
}

func (m *mask) brokenAfter(e artifact.Edge, published artifact.Revision) artifact.Revision {
	for _, scope := range m.earlier.scopes {
		if at := m.earlier.in(scope).invalidatedAt(e); at > published {
			return at
		}
	}
	return 0
}

// hiddenThrough returns the revision from which what an edge leads to is hidden, or 0.
func (m *mask) hiddenThrough(e artifact.Edge, published artifact.Revision) artifact.Revision {
	code, leadsToCode := target(e), e.Kind == artifact.OnCode
	switch e.Kind {
	case artifact.OnEntry:
		if loc, valid := m.shared.locateValid(target(e)); valid {
			return m.hiddenAt(loc.serial, new(m.shared.record(loc)))
		}
	case artifact.OnName:
		code, leadsToCode = m.shared.codeNamed(e.To)
		if other, shadows := m.earlier.codeNamed(e.To); shadows && other != code {
			return published
		}
		if at := m.brokenAfter(onCode(code), published); leadsToCode && at != 0 {
			return at
		}
	}
	if leadsToCode {
		for serial, r := range m.shared.records(code, false) {
			if at := m.hiddenAt(serial, &r); at != 0 {
				return at
			}
		}
	}
	return 0
}
