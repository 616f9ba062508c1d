// Package signing makes and checks signatures. It defines the messages that are signed
// (message.go), the text of keys (keys.go), and what a worker trusts (trust.go).
// docs/reference/signatures.md gives the rules as users see them.
package signing

import (
	"encoding/hex"
	"encoding/json"
	"strconv"
	"unicode/utf8"

	"github.com/artifactd/artifactd/artifact"
)

// A Message is the bytes that a key signs: a list of fields, each written as "LENGTH:TEXT,". The
// first says what kind of thing it describes, and a list starts with its length, so no two things have one message.
//
// Stored signatures depend on these bytes, and python/src/artifactd/_signing.py builds the same ones.
type Message []byte

// EntryMessage covers all of an entry but its origin and compile time, which no worker acts on.
func EntryMessage(e *artifact.Entry) Message {
	guards, _ := json.Marshal(e.Guards) // as a store keeps them; nothing if they are not JSON, which no worker loads
	m := make(Message, 0, 512+len(guards)+96*(len(e.Libraries)+len(e.Constants)))
	m.text("artifactd entry 1")
	m.number(int64(e.Format))
	m.text(e.Code.String(), string(e.Kind), e.Backend, e.Target.OS, e.Target.Arch)
	m.number(int64(e.Target.ABI), int64(len(e.Target.Features)))
	m.text(e.Target.Features...)
	m.text(string(guards))
	m.blob(e.Program)
	for _, blobs := range [][]artifact.Blob{e.Libraries, e.Constants} {
		m.number(int64(len(blobs)))
		m.blob(blobs...)
	}
	m.number(int64(len(e.Edges)))
	for _, edge := range e.Edges {
		m.text(string(edge.Kind), edge.To)
	}
	m.text(e.Annotation)
	return m
}

// CodeMessage covers a code's hash, language, inputs, outputs and source files.
func CodeMessage(c *artifact.Code) (m Message) {
	m.text("artifactd code 1", c.Hash.String(), c.Language)
	for _, params := range [][]artifact.Param{c.Inputs, c.Outputs} {
		m.number(int64(len(params)))
		for _, param := range params {
			m.param(param)
		}
	}
	m.number(int64(len(c.Source)))
	for _, file := range c.Source {
		m.text(file.Path)
		m.blob(file.Blob)
	}
	return m
}

// NameMessage says that a name may stand for a code.
func NameMessage(name string, code artifact.Digest) (m Message) {
	m.text("artifactd name 1", name, code.String())
	return m
}

func (m *Message) text(texts ...string) {
	for _, text := range texts {
		if !utf8.ValidString(text) {
			text = string([]rune(text)) // bytes that are not UTF-8 reach a store as U+FFFD
		}
		m.field([]byte(text))
	}
}

func (m *Message) field(text []byte) {
	*m = append(strconv.AppendInt(*m, int64(len(text)), 10), ':')
	*m = append(append(*m, text...), ',')
}

func (m *Message) number(numbers ...int64) {
	for _, n := range numbers {
		var digits [20]byte
		m.field(strconv.AppendInt(digits[:0], n, 10))
	}
}

func (m *Message) blob(blobs ...artifact.Blob) {
	for _, blob := range blobs {
		var digits [2 * len(blob.Digest)]byte
		m.field(hex.AppendEncode(digits[:0], blob.Digest[:]))
		m.number(blob.Size)
	}
}

func (m *Message) param(p artifact.Param) {
	const openRank = -1
	m.text(p.Name, p.DType.String())
	if p.Axes == nil {
		m.number(openRank)
		return
	}
	m.number(int64(len(p.Axes)))
	for _, axis := range p.Axes {
		m.number(axis.Size)
		m.text(axis.Name)
	}
}
