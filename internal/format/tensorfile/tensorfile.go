// Package tensorfile reads the inputs of a model as people save them: .npy, .npz,
// JSON, an ONNX TensorProto, or one of ONNX's test_data_set_N folders.
package tensorfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/element"
	"github.com/artifactd/artifactd/internal/format/npy"
)

// A File lists the tensors in a file, a pipe or a folder.
type File struct {
	Items []Item
	// Keyed is set if only their names say what the items are for, and their order means nothing.
	Keyed bool

	file *os.File
}

// An Item is a tensor that may not have been read yet.
type Item struct {
	Name string // "" if it has none
	Path string

	// read returns the tensor in its own dtype or, if it has none, in this one.
	read func(dtype artifact.DType, lossy bool) (artifact.Tensor, error)
}

func itemOf(name, path string, t artifact.Tensor) Item {
	return Item{name, path, func(artifact.DType, bool) (artifact.Tensor, error) { return t, nil }}
}

// As returns the tensor in a dtype, and the dtype that it was saved in. If that
// would change an element, the error is an [*element.LossError] unless lossy is set.
func (item Item) As(dtype artifact.DType, lossy bool) (_ artifact.Tensor, saved artifact.DType, _ error) {
	t, err := item.read(dtype, lossy)
	if err != nil {
		return t, 0, fmt.Errorf("%s: %w", item.Path, err)
	}
	cast, err := element.Cast(t, dtype, lossy)
	if err != nil {
		return cast, 0, fmt.Errorf("%s has the wrong dtype, %v: %w", item.Path, t.DType, err)
	}
	return cast, t.DType, nil
}

// Open lists the tensors at path. The first bytes decide the format, and so how much more is read.
func Open(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &File{file: file}
	if err := f.list(path); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), f.Close())
	}
	return f, nil
}

// Close ends the reading of the file's items.
func (f *File) Close() error { return f.file.Close() }

func (f *File) list(path string) error {
	info, err := f.file.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		return f.listDataSet(path)
	}
	size := int64(unknownSize)
	if info.Mode().IsRegular() {
		size = info.Size()
	}
	r, extension := bufio.NewReaderSize(f.file, npy.MaxHeaderBytes), strings.ToLower(filepath.Ext(path))
	start, err := r.Peek(npy.MaxHeaderBytes)
	var name string
	var t artifact.Tensor
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case len(start) == 0:
		return errors.New("it is empty")
	case bytes.HasPrefix(start, []byte("PK")):
		return f.listNPZ(path, r, size)
	case bytes.HasPrefix(start, []byte(npy.Magic)) || extension == ".npy":
		t, err = readNPY(r, size)
	case extension == ".json" || extension != ".pb" && startsAsJSON(start):
		return f.listJSON(path, r, size)
	case start[0] == 0: // protobuf has no field 0
		err = fmt.Errorf("%s: it starts with a zero byte", unknownFormat)
	default:
		name, t, err = readProto(r, size)
	}
	f.Items = []Item{itemOf(name, path, t)}
	return err
}

const (
	unknownSize   = -1 // of a pipe
	unknownFormat = "it is neither .npy nor an ONNX TensorProto, .npz or JSON"
)
