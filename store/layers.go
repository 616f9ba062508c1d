package store

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/chunks"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// layers reads through several scopes. A name or an object comes from the first scope that has it, and
// a code has the entries of all. The methods that it does not replace see only the first scope.
type layers struct {
	*view
	scopes storeapi.Scopes
}

func (v *view) Through(scopes storeapi.Scopes) storeapi.View { return v.through(scopes) }

func (v *view) through(scopes storeapi.Scopes) *layers {
	return &layers{v.in(scopes.Own()), scopes.All()}
}

// alone returns the layers of a reader who has only the view's scope.
func (v *view) alone() *layers { return v.through(storeapi.Scopes{v.kv.scope}) }

// layers returns what the change's writer sees.
func (tx *txn) layers() *layers { return tx.through(tx.change.Scopes) }

// firstFound returns the result of the first scope for which get finds something.
func firstFound[T any](l *layers, get func(*view) (T, error)) (result T, err error) {
	for _, scope := range l.scopes {
		result, err = get(l.in(scope))
		if !errors.Is(err, artifact.ErrNotFound) {
			break
		}
	}
	return result, err
}

func (l *layers) codeNamed(name string) (code artifact.Digest, found bool) {
	for i := 0; i < len(l.scopes) && !found; i++ {
		code, found = l.in(l.scopes[i]).codeNamed(name)
	}
	return code, found
}

func (v *view) ScopeOf(code artifact.Digest) (storeapi.Scope, bool) {
	return v.kv.scope, v.HasCode(code)
}

func (l *layers) ScopeOf(code artifact.Digest) (storeapi.Scope, bool) {
	for _, scope := range l.scopes {
		if l.in(scope).HasCode(code) {
			return scope, true
		}
	}
	return "", false
}

func (l *layers) Resolve(ref string) (artifact.Digest, error) {
	_, notHash := artifact.ParseDigest(ref)
	if code, named := l.codeNamed(ref); named && notHash != nil { // before any scope takes it for the start of a hash
		return code, nil
	}
	return firstFound(l, func(v *view) (artifact.Digest, error) { return v.Resolve(ref) })
}

func (l *layers) History(name string) ([]artifact.Binding, error) {
	return firstFound(l, func(v *view) ([]artifact.Binding, error) { return v.History(name) })
}

func (l *layers) State(code artifact.Digest) (*artifact.State, error) {
	state := l.merged(code, false, 0)
	if state.Code.Hash.IsZero() {
		return nil, noSuchCode(code)
	}
	return state, nil
}

func (l *layers) Timeline(ref string, at artifact.Revision) (*artifact.State, error) {
	if err := l.checkPin(at); err != nil {
		return nil, err
	}
	code, err := artifact.ParseDigest(ref)
	if err != nil {
		code, err = l.resolveAt(ref, at)
	}
	if err != nil {
		return nil, err
	}
	return l.merged(code, true, at), nil
}

func (l *layers) resolveAt(ref string, at artifact.Revision) (artifact.Digest, error) {
	var later []artifact.Digest // what the scopes that got the name only after the revision call by it
	for _, scope := range l.scopes {
		if code, since, named := l.in(scope).codeNamedAt(ref, at); named && (at == 0 || since <= at) {
			return code, nil
		} else if named {
			later = append(later, code)
		}
	}
	if len(later) > 0 {
		return later[0], nil
	}
	return l.Resolve(ref)
}

// merged returns a code's state, with the entries of each scope in turn. If no scope has the code, its Code is zero.
func (l *layers) merged(code artifact.Digest, withClosed bool, pin artifact.Revision) *artifact.State {
	cursor, mask := l.Cursor(), l.newMask(pin)
	state, valid := &artifact.State{History: cursor.History, Revision: cursor.Revision}, map[artifact.Digest]int{}
	for _, scope := range l.scopes {
		v := l.in(scope)
		part, absent := v.stateWithoutEntries(code)
		if absent != nil {
			state.Invalidated = max(state.Invalidated, v.invalidatedAt(onCode(code)))
			continue
		}
		l.mergeSettings(state, part)
		for serial, r := range v.records(code, withClosed) {
			if r = mask.apply(scope, serial, r); mask.isCurrent(&r) && len(l.scopes) > 1 {
				if at, listed := valid[r.ID()]; listed {
					mergeEntry(&state.Entries[at], &r)
					continue
				}
				valid[r.ID()] = len(state.Entries)
			}
			if withClosed || r.Closed == 0 {
				state.Entries = append(state.Entries, r)
			} else {
				state.Invalidated = max(state.Invalidated, r.Closed)
			}
		}
	}
	for i := 0; i < len(l.scopes) && len(l.scopes) > 1; i++ { // one scope may invalidate what another hands down
		for _, e := range state.Depends {
			state.Invalidated = max(state.Invalidated, l.in(l.scopes[i]).brokenAt(e))
		}
	}
	return state
}

// mergeSettings adds to a state all that one more scope has for the code, besides its entries.
func (l *layers) mergeSettings(state, part *artifact.State) {
	part.Invalidated, part.Names = max(part.Invalidated, state.Invalidated), l.visibleNames(part.Code.Hash, state.Names, part.Names)
	if state.Code.Hash.IsZero() {
		*state = *part
		return
	}
	state.Invalidated, state.Names, state.Strategy = part.Invalidated, part.Names, cmp.Or(state.Strategy, part.Strategy)
	mergeSignatures(state, part)
	state.Frame, state.Depends = state.Frame.Merge(part.Frame), artifact.JoinEdges(state.Depends, part.Depends)
}

// visibleNames joins two lists of a code's names, and leaves out those that an earlier scope gives to another code.
func (l *layers) visibleNames(code artifact.Digest, some, more []string) []string {
	if len(l.scopes) == 1 {
		return more
	}
	names := slices.DeleteFunc(append(more, some...), func(name string) bool {
		visible, _ := l.codeNamed(name)
		return visible != code
	})
	slices.Sort(names)
	return slices.Compact(names)
}

func (l *layers) List() ([]artifact.Summary, error) {
	byCode := map[artifact.Digest]artifact.Summary{}
	for _, scope := range l.scopes {
		list, _ := l.in(scope).List() // never fails
		for _, s := range list {
			first, listed := byCode[s.Code]
			names := l.visibleNames(s.Code, first.Names, s.Names)
			if listed {
				first.Precompiled, first.JIT, first.Bytes = first.Precompiled+s.Precompiled, first.JIT+s.JIT, max(first.Bytes, s.Bytes)
				s = first
			}
			s.Names = names
			byCode[s.Code] = s
		}
	}
	list := slices.AppendSeq([]artifact.Summary{}, maps.Values(byCode))
	slices.SortFunc(list, func(a, b artifact.Summary) int { return compareDigests(a.Code, b.Code) })
	return list, nil
}

func (l *layers) Entries(filter artifact.OriginFilter, limit int) []artifact.Record {
	records, mask := []artifact.Record{}, l.newMask(0)
	for _, scope := range l.scopes {
		v, count := l.in(scope), 0
		for loc := range v.matching(filter) {
			if count++; count > limit {
				break
			}
			records = append(records, mask.apply(scope, loc.serial, v.withClosing(v.record(loc), loc.serial)))
		}
	}
	slices.SortStableFunc(records, func(a, b artifact.Record) int { return cmp.Compare(b.Published, a.Published) })
	return records[:min(len(records), limit)]
}

// The methods for objects ignore the scope in their key.

func (l *layers) FindObject(key storeapi.ObjectKey) (o storeapi.Object, found bool) {
	for i := 0; i < len(l.scopes) && !found; i++ {
		o, found = l.view.FindObject(key.In(l.scopes[i]))
	}
	return o, found
}

func (l *layers) Object(key storeapi.ObjectKey) (storeapi.Object, error) {
	return l.LiveObject(key, time.Time{})
}

func (l *layers) LiveObject(key storeapi.ObjectKey, now time.Time) (o storeapi.Object, err error) {
	for _, scope := range l.scopes {
		if o, err = l.view.LiveObject(key.In(scope), now); err == nil {
			break
		}
	}
	return o, err
}

// The rest find only the blobs that the scopes own.

func (l *layers) owns(digest artifact.Digest) bool { return l.isOwned(digest, l.scopes) }

func (l *layers) Blob(digest artifact.Digest) (artifact.Blob, error) {
	if !l.owns(digest) {
		return artifact.Blob{}, noSuchBlob(digest)
	}
	return l.view.Blob(digest)
}

func (l *layers) Chunks(digest artifact.Digest) *chunks.List {
	if !l.owns(digest) {
		return nil
	}
	return l.view.Chunks(digest)
}

func (l *layers) ChunkSample(blob artifact.Blob) []uint64 {
	if !l.owns(blob.Digest) {
		return nil
	}
	return l.view.ChunkSample(blob)
}

func (l *layers) SimilarChunks(sample []uint64) []*chunks.List {
	return l.similarChunks(sample, l.owns)
}
