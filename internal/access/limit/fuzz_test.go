package limit

import (
	"bytes"
	"encoding/json"
	"testing"
)

func FuzzNesting(f *testing.F) {
	f.Add([]byte(`{"a":[1,{"b":"]}"},[[]]]}`), uint(7))
	f.Add([]byte(`["\\",["\"[[["]]`), uint(3))
	f.Fuzz(func(t *testing.T, text []byte, cut uint) {
		var got nesting
		cut %= uint(len(text) + 1)
		got.scan(text[:cut])
		got.scan(text[cut:])
		if !json.Valid(text) {
			return
		}
		depth, want := 0, 0
		tokens := json.NewDecoder(bytes.NewReader(text))
		tokens.UseNumber()
		for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
			switch token {
			case json.Delim('['), json.Delim('{'):
				depth++
			case json.Delim(']'), json.Delim('}'):
				depth--
			}
			want = max(want, depth)
		}
		if got.deepest != want {
			t.Errorf("it is %d deep, not %d", want, got.deepest)
		}
	})
}
