package guard

import (
	"fmt"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/internal/testing/capped"
)

// document joins guards until there are count of them, or no more fit in size bytes.
func document(count, size int, guard func(i int) string) []byte {
	data := []byte(`{"version":1,"guards":[` + guard(0))
	for i := 1; i < count; i++ {
		next := "," + guard(i)
		if len(data)+len(next)+2 > size {
			break
		}
		data = append(data, next...)
	}
	return append(data, "]}"...)
}

func none(path string) string { return fmt.Sprintf(`{"at":%q,"none":true}`, path) }

func symbol(path string, index int) string {
	return fmt.Sprintf(`{"at":%q,"symbol":{"index":%d,"axis":0}}`, path, index)
}

func TestGuardsJustUnderEachLimitCostNoMoreThanTheirSize(t *testing.T) {
	const empty = `{"version":1,"guards":[]}`
	longKey := string(Arg(1).Key(strings.Repeat("[", maxBytes/2)))
	frame := &Frame{Args: []any{floats(1), map[string]any{strings.Repeat("[", maxBytes/2): floats(2)}, floats(3)}}
	for name, data := range map[string][]byte{
		"guards":    document(maxGuards, maxBytes, func(i int) string { return none(string(Arg(i))) }),
		"symbols":   document(maxSymbols, maxBytes, func(i int) string { return symbol("arg[0]", i) }),
		"accessors": document(1024, maxBytes, func(i int) string { return none(string(Arg(i)) + strings.Repeat(".a", maxDepth-1)) }),
		"bytes, in one path among failures": document(20, maxBytes, func(i int) string {
			if i == 0 {
				return none("global" + longKey[len("arg[1]"):])
			}
			return none(string(Arg(i + 2)))
		}),
		"bytes, in a path that many failures name": document(4096, maxBytes, func(i int) string {
			if i == 0 {
				return symbol(longKey, 0)
			}
			return fmt.Sprintf(`{"shape":"s0 == %d"}`, i+2)
		}),
		"bytes, to the last": []byte(strings.Repeat(" ", maxBytes-len(empty)) + empty),
	} {
		t.Run(name, func(t *testing.T) {
			capped.Run(t, 256*uint64(len(data)), func() {
				m, err := Parse(data)
				if err != nil {
					t.Error(err)
					return
				}
				if ok, failures := must(m.Check(frame)), must(m.Explain(frame)); ok != (failures == nil) {
					t.Errorf("Check gives %v, and Explain %d failures", ok, len(failures))
				}
			})
		})
	}
}

func TestGuardsOverALimitAreRefusedCheaply(t *testing.T) {
	one := func(guard string) []byte { return document(1, maxBytes, func(int) string { return guard }) }
	for name, c := range map[string]struct {
		data []byte
		want string
	}{
		"one byte":       {make([]byte, maxBytes+1), "over the limit of 4194304"},
		"many bytes":     {make([]byte, 16*maxBytes), "over the limit of 4194304"},
		"one guard":      {document(maxGuards+1, maxBytes, func(int) string { return none("arg[0]") }), "over the limit of 65536"},
		"many guards":    {document(maxBytes, maxBytes, func(int) string { return `{"shape":"0==0"}` }), "over the limit of 65536"},
		"one symbol":     {one(symbol("arg[0]", maxSymbols)), "the limit is 4096 symbols"},
		"many symbols":   {one(symbol("arg[0]", 1<<60)), "the limit is 4096 symbols"},
		"in a shape":     {one(`{"shape":"s2000000000 == 1"}`), "s2000000000"},
		"one accessor":   {one(none("arg[0]" + strings.Repeat(".a", maxDepth))), "the limit is 32 accessors"},
		"many accessors": {one(none("arg[0]" + strings.Repeat(".a", maxBytes/2-50))), "the limit is 32 accessors"},
	} {
		t.Run(name, func(t *testing.T) {
			capped.Run(t, 16*maxBytes, func() {
				if _, err := Parse(c.data); err == nil || !strings.Contains(err.Error(), c.want) || len(err.Error()) > 300 {
					t.Errorf("got %.400v, want %q", err, c.want)
				}
			})
		})
	}
}
