package store

import (
	"bytes"
	"encoding/base64"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// What a token wrote is found by reading every row that names a writer. An index would
// slow each put down, for the sake of a rare repair. A page ends at the first of these bounds.
const (
	purgeRows   = 1 << 14
	purgeBytes  = 16 << 20 // of the rows read
	purgeWrites = 512
)

// The kinds of [artifact.Write].
const (
	objectWrite = "object"
	entryWrite  = "entry"
	nameWrite   = "name"
)

// A purgeStep searches one table, in every scope.
type purgeStep struct {
	table kv.Table
	match func(v *view, p *storeapi.Purge, key, row []byte) (artifact.Write, bool)
}

// Names come first, since a job's name goes with its last entry, and a dry run would list what a purge does not.
var purgeSteps = [...]purgeStep{
	{bindingsTable, (*view).matchBinding},
	{namesTable, (*view).matchJobName},
	{entriesTable, (*view).matchEntry},
	{objectsTable, (*view).matchObject},
}

// A foundWrite is a write with the place of its row.
type foundWrite struct {
	artifact.Write
	scope storeapi.Scope
	key   []byte
}

func selects(p *storeapi.Purge, token string, at time.Time) bool {
	return token == p.Token && max(at.Unix(), 0) >= p.Since
}

// findWrites returns a page. Its position is a byte for the step and for which of the step's two tables, and then a key.
func (v *view) findWrites(p *storeapi.Purge) (found []foundWrite, page *artifact.Writes) {
	page = &artifact.Writes{Writes: []artifact.Write{}}
	position, from := 0, p.From
	if len(from) > 0 {
		position, from = int(from[0]), from[1:]
	}
	for rows, size := 0, 0; position < 2*len(purgeSteps); position, from = position+1, nil {
		step, isScoped := purgeSteps[position/2], position%2 == 1
		if isScoped {
			step.table = secondTable(step.table)
		}
		for key, row := range v.kv.Tx.Scan(step.table, nil, from) {
			if rows == purgeRows || size >= purgeBytes || len(found) == purgeWrites {
				page.Next = base64.RawURLEncoding.EncodeToString(append([]byte{byte(position)}, key...))
				return found, page
			}
			rows, size = rows+1, size+len(key)+len(row)
			var scope []byte
			if isScoped {
				scope, key, _ = bytes.Cut(key, []byte{0})
			}
			in := v.in(storeapi.Scope(scope))
			if w, matches := step.match(in, p, key, row); matches {
				w.Scope, w.Token = in.kv.scope.Name(), p.Token
				found, page.Writes = append(found, foundWrite{w, in.kv.scope, key}), append(page.Writes, w)
			}
		}
	}
	return found, page
}

func (v *view) matchObject(p *storeapi.Purge, key, row []byte) (artifact.Write, bool) {
	o := parseObjectRecord(row)
	if string(o.writer) != p.Token || o.stored < p.Since {
		return artifact.Write{}, false
	}
	return o.describe(parseObjectKey(v.kv.scope, key)), true
}

func (*view) matchEntry(p *storeapi.Purge, _, row []byte) (artifact.Write, bool) {
	if !bytes.Contains(row, []byte(p.Token)) { // which is far quicker than decoding it; no token's name needs an escape
		return artifact.Write{}, false
	}
	r := decode[artifact.Record](row)
	return artifact.Write{Kind: entryWrite, Time: r.Time, Code: r.Code, Entry: r.ID()}, selects(p, r.Publisher, r.Time)
}

func (v *view) matchBinding(p *storeapi.Purge, key, _ []byte) (artifact.Write, bool) {
	name := string(key)
	history := v.bindings(name)
	newest := slices.IndexFunc(history, func(b artifact.Binding) bool { return selects(p, b.Token, b.Time) })
	if newest < 0 {
		return artifact.Write{}, false
	}
	w := artifact.Write{Kind: nameWrite, Name: name, Time: history[newest].Time, Code: history[newest].Code}
	if _, named := v.codeNamed(name); named {
		if rest := withoutBindingsOf(p, history); len(rest) > 0 && v.HasCode(rest[0].Code) {
			w.After = rest[0].Code
		}
	}
	return w, true
}

// matchJobName is matchBinding for a name without a history.
func (v *view) matchJobName(p *storeapi.Purge, key, row []byte) (artifact.Write, bool) {
	if v.kv.Get(bindingsTable, key) != nil {
		return artifact.Write{}, false
	}
	return v.matchBinding(p, key, row)
}

func withoutBindingsOf(p *storeapi.Purge, history []artifact.Binding) []artifact.Binding {
	return slices.DeleteFunc(history, func(b artifact.Binding) bool { return selects(p, b.Token, b.Time) })
}

func (v *view) Written(p *storeapi.Purge) *artifact.Writes {
	_, page := v.findWrites(p)
	return page
}

func (tx *txn) Purge(p *storeapi.Purge) (*artifact.Writes, error) {
	if err := tx.checkNotRestoring(); err != nil {
		return nil, err
	}
	found, page := tx.findWrites(p)
	scopes := tx.change.Scopes
	for _, w := range found {
		tx.takeRevision()
		tx.change.Scopes = storeapi.Scopes{w.scope}
		tx.within(w.scope, func() {
			switch w.Kind {
			case nameWrite:
				tx.purgeName(p, w.Name, w.After)
			case entryWrite:
				tx.purgeEntry(locationAt(w.key), w.Entry)
			case objectWrite:
				tx.dropObject(parseObjectKey(w.scope, w.key), artifact.EventDelete)
			}
		})
	}
	tx.change.Scopes = scopes
	return page, nil
}

// purgeName takes the token's bindings out of a name's history, so that no rollback returns to one.
// The name then points at the code after, or is deleted if that is zero.
func (tx *txn) purgeName(p *storeapi.Purge, name string, after artifact.Digest) {
	history := withoutBindingsOf(p, tx.bindings(name))
	if after.IsZero() {
		_, _ = tx.Untag(name) // the name or its history exists
		// As after a removal, the history stays while it lists a stored code. A job's binding has no revision, and keeps none.
		if slices.ContainsFunc(history, func(b artifact.Binding) bool { return b.Revision != 0 && tx.HasCode(b.Code) }) {
			tx.putBindings(name, history)
		}
		return
	}
	history[0].RolledBack = false
	tx.putBindings(name, history)
	tx.moveName(name, after)
}

// purgeEntry invalidates what depends on an entry, even one that was reset before. It
// then drops the entry at once, since a job that is pinned to a revision would still run it.
func (tx *txn) purgeEntry(loc entryLocation, id artifact.Digest) {
	inv, root := tx.newInvalidation(), edgeTo(artifact.OnEntry, id)
	inv.addRoot(loc, id, root)
	inv.follow(root, isRoot)
	inv.follow(onCode(loc.code), isRoot)
	tx.applyInvalidation(inv.propagate())
	tx.dropClosed(loc, freeLater)
}
