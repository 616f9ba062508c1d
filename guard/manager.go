package guard

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Limits on a manager, which bound the time and memory that a stored one can cost.
const (
	maxDepth      = 32
	maxGuards     = 1 << 16
	maxSymbols    = 1 << 12
	maxBytes      = 4 << 20
	maxInlineData = 256
)

// A Manager checks a set of guards. It is safe for concurrent use, takes no
// lock, and does not allocate when guards on [Frame.Inputs] pass.
type Manager struct {
	guards    []keyed // in canonical order
	root      node
	aliasings []*aliasing
	axes      []boundAxis
	symbols   int
	relations []*relation
}

// A keyed guard carries its serialized form, by which guards are ordered and compared.
type keyed struct {
	Guard
	key string // "" if it has none
}

// New returns a manager that passes when all the guards do. It drops repeats.
func New(guards ...Guard) (*Manager, error) {
	if len(guards) > maxGuards {
		return nil, tooMany(len(guards))
	}
	list := make([]keyed, len(guards))
	for i, g := range guards {
		var err error
		list[i], err = g.canonical()
		if err != nil {
			return nil, fmt.Errorf("guard %d (%s): %w", i, printable(g.kind), err)
		}
	}
	slices.SortStableFunc(list, func(a, b keyed) int {
		return cmp.Or(cmp.Compare(a.stage(), b.stage()), cmp.Compare(a.at, b.at),
			cmp.Compare(a.cost(), b.cost()), cmp.Compare(a.key, b.key))
	})
	m := assemble(slices.CompactFunc(list, func(a, b keyed) bool { return a.key == b.key && a.key != "" }))
	bound := make([]bool, m.symbols)
	for _, axis := range m.axes {
		bound[axis.Index] = true
	}
	for _, r := range m.relations {
		for _, s := range r.symbols() {
			if s >= len(bound) || !bound[s] {
				return nil, fmt.Errorf("the guard %.80q uses s%d, which is bound to no axis", r, s)
			}
		}
	}
	return m, nil
}

func (g Guard) canonical() (keyed, error) {
	if g.test == nil {
		return keyed{}, errors.New("it is empty")
	}
	if err := g.test.validate(); err != nil {
		return keyed{}, err
	}
	if _, isLeaf := g.test.(leaf); isLeaf || g.kind == "symbol" {
		if _, err := g.at.accessors(); err != nil {
			return keyed{}, err
		}
	} else if g.at != "" {
		return keyed{}, errors.New(`it takes no "at"`)
	}
	if c, ok := g.test.(interface{ canonical() test }); ok {
		g.test = c.canonical()
	}
	key, err := g.encode()
	return keyed{g, key}, err
}

// stage puts leaves first, and bindings before the relations that use them.
func (g Guard) stage() int {
	return slices.Index([]string{"aliased", "distinct", "symbol", "shape"}, g.kind)
}

// cost orders the leaves on one value: the costly kinds run last, and only on a value that passed the others.
func (g Guard) cost() int { return slices.Index([]string{"data", "func"}, g.kind) }

// assemble builds the tree over guards that are valid and in canonical order.
func assemble(guards []keyed) *Manager {
	m := &Manager{guards: guards}
	tree, defined := branches{}, map[int]bool{}
	for _, g := range guards {
		switch t := g.test.(type) {
		case leaf:
			chain, _ := g.at.accessors()
			n := tree.insertPath(&m.root, chain)
			n.leaves = append(n.leaves, t)
		case *aliasing:
			m.aliasings = append(m.aliasings, t)
		case *binding:
			chain, _ := g.at.accessors()
			m.axes = append(m.axes, boundAxis{*t, g.at, chain, !defined[t.Index]})
			m.symbols, defined[t.Index] = max(m.symbols, t.Index+1), true
		case *relation:
			m.relations = append(m.relations, t)
		}
	}
	m.root.markFastPaths()
	return m
}

// Check reports whether every guard passes. An error comes from an [Object] or
// a [Path.Func], and means that the answer is unknown.
func (m *Manager) Check(f *Frame) (bool, error) {
	if ok, err := m.root.check(f, nil); !ok {
		return false, err
	}
	for _, a := range m.aliasings {
		if first, _, err := a.conflict(f); first >= 0 {
			return false, err
		}
	}
	if len(m.axes)+len(m.relations) == 0 {
		return true, nil
	}
	return m.checkShapes(f)
}

func (m *Manager) checkShapes(f *Frame) (bool, error) {
	symbols := make([]int64, 32)
	if m.symbols > len(symbols) {
		symbols = make([]int64, m.symbols)
	}
	for i := range m.axes {
		axis := &m.axes[i]
		size, found, err := axis.size(f)
		if !found || !axis.defines && symbols[axis.Index] != size {
			return false, err
		}
		symbols[axis.Index] = size
	}
	for _, r := range m.relations {
		if !r.holds(symbols) {
			return false, nil
		}
	}
	return true, nil
}

// Shared returns a manager with the guards that m and other both have, apart
// from those on tensor types and sizes. It returns m if that is all of m's.
func (m *Manager) Shared(other *Manager) *Manager {
	theirs := other.skippable()
	return m.without(func(g keyed) bool { return !theirs[g.key] })
}

// Diff returns a manager with only m's guards on tensor types and sizes, and
// those that tell it from some other managers: shared holds what they all have in common.
// For a frame that m or one of those others accepts, the result agrees with m.
func (m *Manager) Diff(shared *Manager) *Manager {
	common := shared.skippable()
	return m.without(func(g keyed) bool { return common[g.key] })
}

// skippable gives the keys of the guards that a diff may leave out.
func (m *Manager) skippable() map[string]bool {
	keys := map[string]bool{}
	for _, g := range m.guards {
		if g.kind != "tensor" && g.kind != "symbol" && g.kind != "shape" && g.key != "" {
			keys[g.key] = true
		}
	}
	return keys
}

func (m *Manager) without(drop func(keyed) bool) *Manager {
	if !slices.ContainsFunc(m.guards, drop) {
		return m
	}
	return assemble(slices.DeleteFunc(slices.Clone(m.guards), drop))
}

// String lists the guards, one a line.
func (m *Manager) String() string {
	lines := make([]string, len(m.guards))
	for i, g := range m.guards {
		lines[i] = g.test.String()
		if g.at != "" {
			lines[i] = string(g.at) + ": " + lines[i]
		}
	}
	return strings.Join(lines, "\n")
}
