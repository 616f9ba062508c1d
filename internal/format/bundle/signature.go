package bundle

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/guard"
)

// A signature is what all of a bundle's variants share.
type signature struct {
	dimensions
	symbols         []artifact.Symbol
	inputs, outputs []artifact.Port
	guards          []guard.Guard
}

func newSignature(m *manifest) (*signature, error) {
	s := &signature{dimensions: dimensions{}}
	for i, input := range m.Inputs {
		if err := s.addInput(i, input); err != nil {
			return nil, fmt.Errorf("input %q: %w", input.Name, err)
		}
	}
	for _, output := range m.Outputs {
		port, err := s.port(output)
		if err != nil {
			return nil, fmt.Errorf("output %q: %w", output.Name, err)
		}
		s.outputs = append(s.outputs, port)
	}
	return s, nil
}

func (s *signature) addInput(i int, input tensor) error {
	for axis, size := range input.Shape {
		if _, known := s.dimensions[string(size)]; !known && size.isName() {
			s.dimensions[string(size)] = len(s.symbols)
			s.symbols = append(s.symbols, artifact.Symbol{Input: i, Axis: axis})
		}
	}
	port, err := s.port(input)
	if err != nil {
		return err
	}
	sizes := make([]int64, len(port.Shape))
	for axis, size := range input.Shape {
		symbol, open := s.dimensions[string(size)]
		n, fixed := port.Shape[axis].Int()
		if !open && !fixed {
			return fmt.Errorf("an input's size is a number or a name, not %q; relate names in a guard", size)
		}
		sizes[axis] = n
		if open {
			sizes[axis] = guard.Open
			s.guards = append(s.guards, guard.Input(i).Symbol(symbol, axis))
		}
	}
	s.inputs, s.guards = append(s.inputs, port), append(s.guards, guard.Input(i).Tensor(port.DType, sizes...))
	return nil
}

func (s *signature) port(t tensor) (artifact.Port, error) {
	if t.Name == "" || t.DType == 0 || t.Shape == nil {
		return artifact.Port{}, errors.New(`it needs a "name", a "dtype" and a "shape", which is [] for a scalar`)
	}
	shape, err := s.parseAll(t.Shape)
	for _, size := range shape {
		if n, fixed := size.Int(); fixed && n < 0 {
			return artifact.Port{}, fmt.Errorf("the size %d is negative; give an open axis a name", n)
		}
	}
	return artifact.Port{Name: t.Name, DType: t.DType, Shape: shape}, err
}

func params(tensors []tensor, ports []artifact.Port) []artifact.Param {
	list := make([]artifact.Param, len(ports))
	for i, port := range ports {
		list[i] = artifact.Param{Name: port.Name, DType: port.DType, Axes: make([]artifact.Axis, len(port.Shape))}
		for axis, size := range port.Shape {
			if n, fixed := size.Int(); fixed {
				list[i].Axes[axis] = artifact.Axis{Size: n}
			} else {
				list[i].Axes[axis] = artifact.Axis{Size: -1, Name: string(tensors[i].Shape[axis])}
			}
		}
	}
	return list
}

// describe works out the code of a written manifest. Its hash covers every file,
// and the manifest apart from its name and its layout as text.
func (b *Bundle) describe() (err error) {
	m := b.manifest
	b.signature, err = newSignature(&m)
	if err != nil {
		return err
	}
	for _, v := range m.Variants {
		for _, name := range v.Libraries {
			if err := b.hash(string(name), exec.MaxLibraryBytes); err != nil {
				return err
			}
		}
		for _, c := range v.Constants {
			if err := b.hash(string(c.File), math.MaxInt64); err != nil {
				return err
			}
		}
	}
	m.Name = ""
	text, err := json.Marshal(m)
	if err != nil {
		return fmt.Errorf(`every constant and buffer needs a "dtype": %w`, err)
	}
	b.Code = artifact.Code{
		Language: artifact.BundleLanguage, Inputs: params(m.Inputs, b.signature.inputs), Outputs: params(m.Outputs, b.signature.outputs),
		Source: []artifact.File{{Path: manifestName, Blob: b.keep(text)}},
	}
	for _, name := range slices.Sorted(maps.Keys(b.blobs)) {
		b.Code.Source = append(b.Code.Source, artifact.File{Path: name, Blob: b.blobs[name]})
	}
	contents := []byte(artifact.BundleLanguage)
	for _, f := range b.Code.Source {
		contents = append(contents, f.Blob.Digest[:]...)
	}
	b.Code.Hash = artifact.Sum(contents)
	return nil
}
