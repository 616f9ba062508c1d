package raftcmd

import (
	"bytes"
	"strconv"

	"github.com/artifactd/artifactd/artifact"
)

// Every node decodes every put, and encoding/json would take a fifth of the time that
// applying one does. So the form that [Encode] gives nearly all of them is read here.

// parsePlain reads the arguments of a put whose namespace and key need no escapes, and
// reports whether they had that form. What it accepts, [decodeAll] reads the same way.
func (c *PutObject) parsePlain(text []byte) bool {
	var values [4][]byte
	text, found := bytes.CutPrefix(text, []byte(`{"namespace":"`))
	for i, end := range [...]string{`","key":"`, `","blob":{"digest":"`, `","size":`, `}}`} {
		if found {
			values[i], text, found = bytes.Cut(text, []byte(end))
		}
		if !found || !isPlain(values[i]) {
			return false
		}
	}
	size, err := strconv.ParseInt(string(values[3]), 10, 64)
	if err != nil || len(text) > 0 || strconv.FormatInt(size, 10) != string(values[3]) || c.Blob.Digest.UnmarshalText(values[2]) != nil {
		return false
	}
	c.Namespace, c.Key, c.Blob.Size = string(values[0]), string(values[1]), size
	return true
}

// parsePlainActor does the same for an actor that has only a token.
func parsePlainActor(text []byte, actor *artifact.Actor) bool {
	token, starts := bytes.CutPrefix(text, []byte(`{"token":"`))
	token, ends := bytes.CutSuffix(token, []byte(`"}`))
	if !starts || !ends || !isPlain(token) {
		return false
	}
	actor.Token = string(token)
	return true
}

// isPlain reports whether text is ASCII that stands for itself in a JSON string.
func isPlain(text []byte) bool {
	for _, c := range text {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			return false
		}
	}
	return true
}
