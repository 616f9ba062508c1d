package store

import (
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// A name's history lists its bindings, newest first. Collection and eviction spare
// the codes in it, so that a rollback finds them; only [txn.Remove] drops one.
// The history outlasts a name that went with its code, for as long as it lists a stored code.
const (
	bindingsTable     kv.Table = "bindings"      // name → []artifact.Binding
	codeBindingsTable kv.Table = "code-bindings" // code hash, name → nothing, while the name's history lists the code
)

// maxBindings bounds the history of one name.
const maxBindings = 100

// The actions that make a binding.
const (
	byLoad     = "load"
	byTag      = "tag"
	byRollback = "rollback"
)

func onName(name string) artifact.Edge { return artifact.Edge{Kind: artifact.OnName, To: name} }

func codeNameKey(code artifact.Digest, name string) []byte {
	return slices.Concat(code[:], []byte(name))
}

// bindings returns a name's history. Earlier releases and jobs record none, so a code that one of them has named comes first, with no revision.
func (v *view) bindings(name string) []artifact.Binding {
	history, _ := lookup[[]artifact.Binding](v, bindingsTable, []byte(name))
	if code, named := v.codeNamed(name); named && (len(history) == 0 || history[0].Code != code) {
		return slices.Insert(history, 0, parseNameRow(v.kv.Get(namesTable, []byte(name))))
	}
	return history
}

// parseNameRow reads what a row of namesTable says of its writer, which it does only for a job's name.
func parseNameRow(row []byte) artifact.Binding {
	var revision, seconds, tokenSize int64
	b := artifact.Binding{Code: digestAt(row)}
	if readFields(row[len(b.Code):], &revision, &seconds, &tokenSize); tokenSize > 0 {
		b.Time, b.Token = wholeSeconds(seconds*1000), string(row[len(row)-int(tokenSize):])
	}
	return b
}

// putBindings replaces a name's history. With none, it deletes the row.
func (tx *txn) putBindings(name string, history []artifact.Binding) {
	for _, b := range tx.bindings(name) {
		tx.kv.Delete(codeBindingsTable, codeNameKey(b.Code, name))
	}
	if len(history) == 0 {
		tx.kv.Delete(bindingsTable, []byte(name))
		return
	}
	for _, b := range history {
		tx.kv.Put(codeBindingsTable, codeNameKey(b.Code, name), nil)
	}
	tx.kv.Put(bindingsTable, []byte(name), encode(history))
}

// addBinding stores a history with a new binding in front. It must come before [txn.setName].
func (tx *txn) addBinding(name string, history []artifact.Binding, code artifact.Digest, action string) {
	newest := artifact.Binding{
		Code: code, Revision: artifact.Revision(tx.takeRevision()), Time: wholeSeconds(tx.head.clock),
		Action: action, Token: tx.change.Actor.Token,
	}
	tx.putBindings(name, slices.Insert(history[:min(len(history), maxBindings-1)], 0, newest))
}

// startsOrAddsToHistory reports whether a publication's name gets a binding. A job's
// name starts no history, which would keep its codes from being evicted.
func (v *view) startsOrAddsToHistory(p *artifact.Publication) bool {
	if old, named := v.codeNamed(p.Name); v.Version() < storeapi.Version2 || named && old == p.Code.Hash {
		return false
	}
	hasOrigin := func(e artifact.Entry) bool { return !e.Origin.IsZero() }
	fromJob := v.isFrame(p.Code.Hash) || slices.ContainsFunc(p.Entries, hasOrigin)
	return !fromJob || v.kv.Get(bindingsTable, []byte(p.Name)) != nil
}

// isInHistory reports whether the history of any name lists a code.
func (v *view) isInHistory(code artifact.Digest) bool { return v.hasRows(codeBindingsTable, code[:]) }

// previous returns the index of the binding that a rollback would return to, or -1. It passes over
// those that were rolled back, so repeated rollbacks go further back and never return to a rejected code.
func previous(history []artifact.Binding) int {
	return slices.IndexFunc(history, func(b artifact.Binding) bool { return !b.RolledBack && b.Code != history[0].Code })
}

func (v *view) History(name string) ([]artifact.Binding, error) {
	history := v.bindings(name)
	if len(history) == 0 {
		return nil, artifact.Refuse(artifact.NotFound, "no code has the name %.300q", name)
	}
	_, history[0].Current = v.codeNamed(name)
	if i := previous(history); i >= 0 {
		history[i].Previous = true
	}
	for i := range history {
		history[i].Removed = !v.HasCode(history[i].Code)
	}
	return history, nil
}

func (tx *txn) Tag(name string, code artifact.Digest) (*artifact.Move, error) {
	if err := tx.checkNotRestoring(); err != nil {
		return nil, err
	}
	if err := tx.adoptCode(code); err != nil {
		return nil, err
	}
	tx.countNaming(code)
	if old, _ := tx.codeNamed(name); old != code {
		tx.addBinding(name, tx.bindings(name), code, byTag)
	}
	return tx.moveName(name, code), nil
}

func (tx *txn) Rollback(name string, from artifact.Digest) (*artifact.Move, error) {
	if err := tx.checkNotRestoring(); err != nil {
		return nil, err
	}
	if _, err := tx.History(name); err != nil {
		return nil, err
	}
	if current, _ := tx.codeNamed(name); !from.IsZero() && current != from {
		return nil, artifact.Refuse(artifact.Conflict, "%+q does not point at code %s", name, from.Short())
	}
	history := tx.bindings(name)
	target := previous(history)
	if target < 0 {
		return nil, artifact.Refuse(artifact.Conflict, "%+q has no earlier code to roll back to", name)
	}
	code := history[target].Code
	if !tx.HasCode(code) { // going further back unasked could serve a far older model than the user expects
		return nil, artifact.Refuse(artifact.Conflict,
			"the code that %+q pointed at before, %s, has been removed; load it again, or tag another from the name's history", name, code.Short())
	}
	for i := range history[:target] {
		history[i].RolledBack = true
	}
	tx.addBinding(name, history, code, byRollback)
	return tx.moveName(name, code), nil
}

func (tx *txn) Untag(name string) (*artifact.Fallout, error) {
	if err := tx.checkNotRestoring(); err != nil {
		return nil, err
	}
	if _, err := tx.History(name); err != nil {
		return nil, err
	}
	tx.dropSignaturesOfName(name)
	// Its dependents are invalidated now, since giving the name to another code later would not.
	inv := tx.layers().newInvalidation()
	if code, named := tx.codeNamed(name); named {
		inv.follow(onName(name), isRoot)
		tx.applyInvalidation(inv.propagate())
		tx.deleteName(name, code)
	}
	tx.takeRevision()
	tx.putBindings(name, nil)
	return new(tx.fallout(inv.entries())), nil
}

// moveName points a name at a stored code. If it pointed at another, what depends on the name is invalidated.
func (tx *txn) moveName(name string, code artifact.Digest) *artifact.Move {
	old, named := tx.layers().codeNamed(name)
	inv := tx.layers().newInvalidation()
	if named && old != code {
		inv.follow(onName(name), isRoot)
		tx.retireName(name)
		tx.applyInvalidation(inv.propagate())
	}
	tx.setName(name, code)
	return &artifact.Move{Name: name, Code: code, Previous: old, Entries: tx.countEntries(code), Fallout: tx.fallout(inv.entries())}
}

func (tx *txn) setName(name string, code artifact.Digest) {
	if old, named := tx.codeNamed(name); named {
		if old == code {
			return
		}
		tx.kv.Delete(codeNamesTable, codeNameKey(old, name))
	} else {
		tx.updateDependentsOf(name, code)
	}
	row := code[:]
	if tx.Version() >= storeapi.Version2 {
		row = appendFields(row, new(tx.takeRevision()))
		if token := tx.change.Actor.Token; token != "" && tx.kv.Get(bindingsTable, []byte(name)) == nil { // for a purge
			row = append(appendFields(row, new(tx.now().Unix()), new(int64(len(token)))), token...)
		}
	}
	tx.kv.Put(namesTable, []byte(name), row)
	tx.kv.Put(codeNamesTable, codeNameKey(code, name), nil)
	tx.emit(storeapi.CodeFeed, storedEvent{Kind: artifact.EventName, Code: code, Name: name, Shared: tx.change.Scopes.Shared()})
}

// updateDependentsOf follows a name that is new in the scope. Entries of other scopes that read through this one may have been
// built for what a later scope calls by it, and are invalidated. The scope's own now depend on the code in the shared scopes too.
func (tx *txn) updateDependentsOf(name string, code artifact.Digest) {
	inv, e := tx.newInvalidation(), tx.here(onName(name))
	for _, d := range slices.Collect(tx.dependents(e)) {
		if d.scope != e.Scope {
			inv.add(invalidated{d, e, isRoot})
			continue
		}
		for _, scope := range tx.change.Scopes.Shared() {
			tx.giveEdge(d, scopedEdge{onCode(code), scope})
		}
	}
	if len(inv.found) > 0 {
		tx.applyInvalidation(inv.propagate())
	}
}

// deleteName is dropName at a user's request, which watchers are told of.
func (tx *txn) deleteName(name string, code artifact.Digest) {
	tx.dropName(name, code)
	tx.emit(storeapi.CodeFeed, storedEvent{Kind: artifact.EventDelete, Code: code, Name: name})
}

// dropName deletes a name that points at code. Earlier revisions still resolve it.
func (tx *txn) dropName(name string, code artifact.Digest) {
	tx.retireName(name)
	tx.kv.Delete(namesTable, []byte(name))
	tx.kv.Delete(codeNamesTable, codeNameKey(code, name))
}
