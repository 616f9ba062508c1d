package ctl

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/compiler"
	"github.com/artifactd/artifactd/internal/npy"
)

// readInputs reads [NAME=]FILE arguments into a code's order. Those without a
// name fill the places that the others leave.
func readInputs(params []artifact.Param, args []string) ([]artifact.Tensor, error) {
	paths := make([]string, len(params))
	var unnamed []string
	for _, arg := range args {
		i := namedInput(params, arg)
		name, _, hasName := strings.Cut(arg, "=")
		switch {
		case i < 0 && hasName && !isFile(arg):
			return nil, fmt.Errorf("the model has no input %q; it takes %s", name, Signature(params))
		case i < 0:
			unnamed = append(unnamed, arg)
		case paths[i] != "":
			return nil, fmt.Errorf("input %q is given twice", params[i].Name)
		default:
			paths[i] = arg[len(params[i].Name)+1:]
		}
	}
	for _, path := range unnamed {
		free := slices.Index(paths, "")
		if free < 0 {
			return nil, fmt.Errorf("%d inputs are too many: the model takes %s", len(args), Signature(params))
		}
		paths[free] = path
	}
	if free := slices.Index(paths, ""); free >= 0 {
		return nil, fmt.Errorf("input %q is missing (--input %s=FILE): the model takes %s", params[free].Name, params[free].Name, Signature(params))
	}
	inputs := make([]artifact.Tensor, len(params))
	for i, path := range paths {
		var err error
		if inputs[i], err = readTensor(path); err != nil {
			return nil, fmt.Errorf("input %q: %w", params[i].Name, err)
		}
	}
	return inputs, nil
}

// namedInput returns the input whose name starts arg, or -1. A name may hold "=".
func namedInput(params []artifact.Param, arg string) int {
	best := -1
	for i, param := range params {
		if strings.HasPrefix(arg, param.Name+"=") && (best < 0 || len(param.Name) > len(params[best].Name)) {
			best = i
		}
	}
	return best
}

// Signature lists parameters, as in "image float32[batch x 1 x 8 x 8]".
func Signature(params []artifact.Param) string {
	if len(params) == 0 {
		return "none"
	}
	parts := make([]string, len(params))
	for i, param := range params {
		parts[i] = param.Name + " " + param.String()
	}
	return strings.Join(parts, ", ")
}

func readTensor(path string) (t artifact.Tensor, err error) {
	data, err := os.ReadFile(path)
	switch {
	case err != nil:
		return t, err
	case bytes.HasPrefix(data, []byte("PK\x03\x04")):
		err = errors.New("it is an archive, such as .npz or .pt; save one array with numpy.save")
	case bytes.HasPrefix(data, []byte(npy.Magic)) || strings.EqualFold(filepath.Ext(path), ".npy"):
		t, err = npy.Decode(data)
	default:
		if _, t, err = compiler.ReadTensor(data); err != nil {
			err = fmt.Errorf("it is neither .npy nor an ONNX TensorProto: %w", err)
		}
	}
	if err != nil {
		return t, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// writeOutputs writes dir/output_0.npy and so on, and returns their paths.
func writeOutputs(dir string, outputs []artifact.Tensor) ([]string, error) {
	paths := make([]string, len(outputs))
	for i, t := range outputs {
		paths[i] = filepath.Join(dir, fmt.Sprintf("output_%d.npy", i))
		f, err := os.Create(paths[i])
		if err != nil {
			return nil, err
		}
		if err := errors.Join(npy.Encode(f, t), f.Close()); err != nil {
			os.Remove(paths[i])
			return nil, fmt.Errorf("write %s: %w", paths[i], err)
		}
	}
	return paths, nil
}
