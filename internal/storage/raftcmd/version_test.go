package raftcmd

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// schema lists every command, and every field at any depth, as "VERSION PATH TYPE".
// A field without a tag has the version of what holds it.
func schema(t *testing.T) (lines []string) {
	var walk func(path string, typ reflect.Type, version storeapi.Version)
	walk = func(path string, typ reflect.Type, version storeapi.Version) {
		shape := ""
		for ; slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map}, typ.Kind()); typ = typ.Elem() {
			shape += typ.Kind().String() + " "
		}
		lines = append(lines, fmt.Sprintf("%d %s %s%s", version, path, shape, typ.Kind()))
		if typ.Kind() != reflect.Struct {
			return
		}
		for _, field := range reflect.VisibleFields(typ) {
			name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			if field.Anonymous && since(field) != 0 {
				t.Errorf("%s.%s is embedded: tag its fields instead", path, field.Name)
			}
			if field.Anonymous || !isEncoded(field) {
				continue
			}
			if name == "" {
				name = field.Name
			}
			if since(field) > version && !strings.Contains(options, "omitzero") {
				t.Errorf("%s.%s needs omitzero, or an older node would meet it in every such command", path, name)
			}
			walk(path+"."+name, field.Type, max(version, since(field)))
		}
	}
	for version, all := range commands {
		for _, command := range all {
			walk(command.name(), reflect.TypeOf(command).Elem(), storeapi.Version(version))
		}
	}
	return lines
}

// testdata/released is the schema of the versions that have been released. Each release adds its lines.
func TestEveryNewCommandAndFieldDeclaresItsVersion(t *testing.T) {
	text, err := os.ReadFile("testdata/released")
	if err != nil {
		t.Fatal(err)
	}
	versionOf := func(line string) (version storeapi.Version) {
		_, _ = fmt.Sscan(line, &version)
		return version
	}
	released, present := strings.Split(strings.TrimSpace(string(text)), "\n"), schema(t)
	var frozen storeapi.Version
	for _, line := range released {
		frozen = max(frozen, versionOf(line))
		if !slices.Contains(present, line) {
			t.Errorf("%q was released, and is gone or changed", line)
		}
	}
	for _, line := range present {
		if version := versionOf(line); !slices.Contains(released, line) && (version <= frozen || version > storeapi.Latest) {
			t.Errorf("%q is new: it must declare a version above %d and up to storeapi.Latest; see Needs", line, frozen)
		}
	}
}

func TestEveryCommandIsInTheTable(t *testing.T) {
	listed := map[string]bool{}
	for _, command := range slices.Concat(commands[:]...) {
		listed[reflect.TypeOf(command).Elem().Name()] = true
	}
	paths, _ := filepath.Glob("*.go")
	found := 0
	for _, path := range slices.DeleteFunc(paths, func(p string) bool { return strings.HasSuffix(p, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, declaration := range file.Decls {
			if method, ok := declaration.(*ast.FuncDecl); ok && method.Recv != nil && method.Name.Name == "name" {
				found++
				if name := method.Recv.List[0].Type.(*ast.StarExpr).X.(*ast.Ident).Name; !listed[name] {
					t.Errorf("%s is not in the table of commands", name)
				}
			}
		}
	}
	if found != len(listed) {
		t.Errorf("the source declares %d commands, and the table lists %d", found, len(listed))
	}
}

type part struct {
	Old int `json:"old"`
	New int `json:"new,omitzero" since:"2"`
}

// extendedMark is a command of version 1 that has gained fields and a value.
type extendedMark struct {
	Mark
	Kind  string
	List  []part
	Table map[string]*part
}

func (c *extendedMark) needs() storeapi.Version {
	if c.Kind == "new" {
		return storeapi.Version2
	}
	return storeapi.Version1
}

func TestACommandNeedsTheVersionOfWhatItUses(t *testing.T) {
	for command, want := range map[Command]storeapi.Version{
		&Publish{}: 1,
		&Upgrade{}: 2,
		&extendedMark{Kind: "old", List: []part{{Old: 1}}, Table: map[string]*part{"a": {Old: 1}, "b": nil}}: 1,
		&extendedMark{List: []part{{}, {New: 1}}}:                                                            2,
		&extendedMark{Table: map[string]*part{"a": {New: 1}}}:                                                2,
		&extendedMark{Kind: "new"}:                                                                           2,
	} {
		if got := Needs(command); got != want {
			t.Errorf("%+v needs version %d, want %d", command, got, want)
		}
	}
}
