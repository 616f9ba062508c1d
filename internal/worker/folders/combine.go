package folders

import (
	"maps"
	"path"
)

// combine joins two trees that were made from base: ours on this worker, and the store's head.
//
// The files directly in each directory come from one of the two, never from both. Where the head has changed a
// directory, one side must have all that the other has there. Otherwise the two have diverged, and nothing
// is combined, since a kernel in one directory may rely on one in another.
func combine(base, ours, head tree) (tree, bool) {
	if len(head) == 0 {
		return ours, true
	}
	was, mine, theirs := byDirectory(base), byDirectory(ours), byDirectory(head)
	combined := tree{}
	for _, t := range []tree{head, ours} {
		for name, n := range t {
			_, kept := ours[name]
			if _, old := base[name]; n.Kind == kindDir && (kept || !old) {
				combined[name] = n
			}
		}
	}
	directories := maps.Clone(mine)
	maps.Copy(directories, theirs)
	for dir := range directories {
		b, o, h := was[dir], mine[dir], theirs[dir]
		var chosen tree
		switch headOnlyAdded := h.includes(b); {
		case headOnlyAdded && len(h) == len(b):
			chosen = o
		case h.includes(o):
			chosen = h
		case headOnlyAdded && o.includes(h):
			chosen = o
		default:
			return nil, false
		}
		for name, n := range chosen {
			if combined[name].Kind == kindDir {
				return nil, false
			}
			combined[name] = n
		}
	}
	return combined, combined.check() == nil
}

// byDirectory groups a tree's files and links.
func byDirectory(t tree) map[string]tree {
	groups := map[string]tree{}
	for name, n := range t {
		if n.Kind == kindDir {
			continue
		}
		dir := path.Dir(name)
		if groups[dir] == nil {
			groups[dir] = tree{}
		}
		groups[dir][name] = n
	}
	return groups
}
