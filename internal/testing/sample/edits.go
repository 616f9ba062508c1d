package sample

import (
	"slices"

	"github.com/artifactd/artifactd/artifact"
)

// Edited returns a copy of data in which the bytes from start to end are replaced with size new ones.
func Edited(data []byte, seed string, start, end, size int) []byte {
	return slices.Concat(data[:start], Bytes(seed, size), data[end:])
}

// Source returns a named code that has the given source, and no entry.
func Source(name string, data []byte) *Model {
	m := &Model{Data: map[artifact.Blob][]byte{}}
	source := m.add(data)
	m.Name = name
	m.Code = artifact.Code{Hash: source.Digest, Language: "onnx", Source: []artifact.File{{Path: "model.onnx", Blob: source}}}
	return m
}
