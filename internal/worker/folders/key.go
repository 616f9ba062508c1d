package folders

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/artifactd/artifactd/artifact"
)

const (
	language = "folder" // of the codes, and the client's name in metrics
	maxName  = 200
)

// CheckName refuses what cannot be the name of a folder.
func CheckName(name string) error {
	if name == "" || len(name) > maxName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("a folder's name is 1 to %d bytes of plain text, not %.300q", maxName, name)
	}
	return nil
}

// A key says which snapshots a worker may use.
type key struct {
	name   string
	code   artifact.Digest
	traits map[string]string // all that code is the hash of, but for the name
	edges  []artifact.Edge
	// compilers are no part of the code, so that a worker that has none still finds a snapshot.
	compilers versions
}

func newKey(folder Folder, host map[string]string, depends []string) key {
	k := key{name: folder.Name, traits: map[string]string{}, compilers: versions{}}
	for tool, version := range folder.Tools {
		if isCompiler(tool) {
			k.compilers[tool] = plainText(version)
		} else {
			k.traits[tool] = version
		}
	}
	maps.Copy(k.traits, host)
	if len(depends) > 0 {
		k.traits["depends"] = strings.Join(slices.Compact(slices.Sorted(slices.Values(depends))), ",")
	}
	for _, name := range slices.Concat(depends, []string{k.label()}) {
		k.edges = append(k.edges, artifact.Edge{Kind: artifact.OnName, To: name})
	}
	k.edges = artifact.JoinEdges(k.edges)
	text, _ := json.Marshal([]any{language, format, k.name, k.traits}) // strings always encode
	k.code = artifact.Sum(text)
	return k
}

func (k key) label() string { return language + "/" + k.name }

// versions maps the compilers that a worker has, or that made a snapshot, to their versions.
type versions map[string]string

// agrees reports whether each compiler that both have is of the same version.
func (v versions) agrees(other versions) bool {
	for name, version := range v {
		if theirs, both := other[name]; both && theirs != version {
			return false
		}
	}
	return true
}

func (v versions) with(other versions) versions {
	all := versions{}
	maps.Copy(all, v)
	maps.Copy(all, other)
	return all
}

func (v versions) includes(other versions) bool { return maps.Equal(v.with(other), v) }

// An entry's guards name its compilers, and its manifest, which gives each snapshot an ID of its own.
type (
	guardList struct {
		Version int         `json:"version"`
		Guards  []textGuard `json:"guards"`
	}
	textGuard struct {
		At     string `json:"at"`
		Equals struct {
			String string `json:"string"`
		} `json:"equals"`
	}
)

func guardPath(name string) string { return `global["` + name + `"]` }

func encodeGuards(v versions, manifest artifact.Digest) json.RawMessage {
	list, values := guardList{Version: 1}, v.with(versions{"manifest": manifest.String()})
	for _, name := range slices.Sorted(maps.Keys(values)) {
		g := textGuard{At: guardPath(name)}
		g.Equals.String = values[name]
		list.Guards = append(list.Guards, g)
	}
	text, _ := json.Marshal(list) // strings always encode
	return text
}

func compilersOf(r *artifact.Record) versions {
	var list guardList
	_ = json.Unmarshal(r.Guards, &list) // the store has parsed them
	v := versions{}
	for _, g := range list.Guards {
		for _, c := range compilers {
			if g.At == guardPath(c.name) {
				v[c.name] = g.Equals.String
			}
		}
	}
	return v
}

// headOf returns the newest valid snapshot that a worker with these compilers may use, in the first scope that has one, or nil.
func headOf(state *artifact.State, v versions) (head *artifact.Record) {
	for i := range state.Entries { // one scope after another, each oldest first
		if r := &state.Entries[i]; r.Closed == 0 && (head == nil || r.Scope == head.Scope) && v.agrees(compilersOf(r)) {
			head = r
		}
	}
	return head
}

// invalidatedSince reports whether a user has dropped a snapshot for these compilers after a revision.
// A publisher closes snapshots too, but only ones that a newer snapshot outlasts.
func invalidatedSince(state *artifact.State, since artifact.Revision, v versions) bool {
	for i := range state.Entries {
		r := &state.Entries[i]
		if r.Closed <= since {
			continue
		}
		made := compilersOf(r)
		supersedes := func(newer artifact.Record) bool {
			return newer.Scope == r.Scope && newer.ValidAt(r.Closed) && compilersOf(&newer).includes(made)
		}
		if v.agrees(made) && !slices.ContainsFunc(state.Entries[i+1:], supersedes) {
			return true
		}
	}
	return false
}
