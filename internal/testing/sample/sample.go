// Package sample makes publications for tests of the store, with no compiler.
package sample

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/guard"
)

// Bytes returns size bytes that do not compress, the same for the same seed.
func Bytes(seed string, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(artifact.Sum([]byte(seed))).Read(data) // never fails
	return data
}

// A Model is a publication and the bytes of its blobs.
type Model struct {
	artifact.Publication
	Data map[artifact.Blob][]byte
}

// New returns a named code with one precompiled entry.
func New(name string) *Model {
	m := &Model{Data: map[artifact.Blob][]byte{}}
	source := m.add(Bytes(name+" source", 40<<10))
	m.Name = name
	m.Code = artifact.Code{Hash: source.Digest, Language: "onnx", Source: []artifact.File{{Path: "model.onnx", Blob: source}}}
	return m.With(artifact.Precompiled, "first")
}

// With adds an entry with small and large blobs, some of which compress and one
// of which all entries of the model share.
func (m *Model) With(kind artifact.Kind, variant string) *Model {
	seed := m.Code.Hash.String() + variant
	manager, _ := guard.New() // no guards, no error
	guards, _ := manager.MarshalJSON()
	m.Entries = append(m.Entries, artifact.Entry{
		Format: artifact.EntryFormat, Code: m.Code.Hash, Kind: kind, Backend: variant, Guards: guards,
		Target:    artifact.Target{OS: "linux", Arch: "amd64", ABI: 1},
		Program:   m.add([]byte(strings.Repeat(seed, 1000))),
		Libraries: []artifact.Blob{m.add(Bytes(seed+" library", 2<<10)), m.add(nil)},
		Constants: []artifact.Blob{m.add(Bytes(m.Code.Hash.String(), 300<<10)), m.add([]byte(strings.Repeat(seed, 10000)))},
	})
	return m
}

func (m *Model) add(data []byte) artifact.Blob {
	blob := artifact.BlobOf(data)
	m.Data[blob] = data
	return blob
}

// Open is the model's [artifact.BlobOpener].
func (m *Model) Open(blob artifact.Blob) (io.ReadCloser, error) {
	data, found := m.Data[blob]
	if !found {
		return nil, fmt.Errorf("the model has no blob %s", blob.Digest.Short())
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

// Check reads every blob of the model through open, and compares it.
func (m *Model) Check(open artifact.BlobOpener) error {
	for blob, want := range m.Data {
		r, err := open(blob)
		if err != nil {
			return err
		}
		got, err := io.ReadAll(r)
		_ = r.Close()
		if err != nil {
			return err
		}
		if !bytes.Equal(got, want) {
			return fmt.Errorf("blob %s came back with other bytes", blob.Digest.Short())
		}
	}
	return nil
}
