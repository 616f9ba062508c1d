package ctl

import (
	"fmt"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/tensorfile"
	"github.com/artifactd/artifactd/internal/worker/binding"
	"github.com/artifactd/artifactd/internal/workspace"
)

// readInputs reads [NAME=]FILE arguments into a code's order. A NAME binds its
// file, whatever name the file holds. The other files fill the places that are
// left: by the names that they hold, or else in order.
func readInputs(params []artifact.Param, args []string) ([]artifact.Tensor, error) {
	paths, bare, err := splitInputs(params, args)
	if err != nil {
		return nil, err
	}
	inputs := make([]artifact.Tensor, len(params))
	var free []artifact.Param
	for i, path := range paths {
		if path == "" {
			free = append(free, params[i])
			continue
		}
		_, inputs[i], err = tensorfile.Read(path)
		if err != nil {
			return nil, fmt.Errorf("input %q: %w", params[i].Name, err)
		}
	}
	if len(bare) > len(free) {
		return nil, fmt.Errorf("%d inputs are too many: the model takes %s", len(args), Signature(params))
	}
	names, tensors := make([]string, len(bare)), make([]artifact.Tensor, len(bare))
	for i, path := range bare {
		names[i], tensors[i], err = tensorfile.Read(path)
		if err != nil {
			return nil, fmt.Errorf("input %q: %w", free[i].Name, err)
		}
		if place := slices.Index(binding.Names(params), names[i]); place >= 0 && paths[place] != "" {
			return nil, fmt.Errorf("input %q is given twice: %s holds a tensor of that name", names[i], path)
		}
	}
	tensors, err = binding.Arrange(free, names, tensors)
	if err != nil {
		return nil, fmt.Errorf("%w (a .pb file holds a name, and --input NAME=FILE overrides it): the model takes %s", err, Signature(params))
	}
	for i, param := range params {
		if paths[i] != "" {
			continue
		}
		if len(tensors) == 0 {
			return nil, fmt.Errorf("input %q is missing (--input %s=FILE): the model takes %s", param.Name, param.Name, Signature(params))
		}
		inputs[i], tensors = tensors[0], tensors[1:]
	}
	return inputs, nil
}

// splitInputs returns, for each parameter, the FILE of its NAME=FILE argument or
// "", and then the arguments that are only a FILE.
func splitInputs(params []artifact.Param, args []string) (paths, bare []string, _ error) {
	paths = make([]string, len(params))
	for _, arg := range args {
		i := namedInput(params, arg)
		name, _, hasName := strings.Cut(arg, "=")
		switch {
		case i < 0 && hasName && !workspace.IsFile(arg):
			return nil, nil, fmt.Errorf("the model has no input %q; it takes %s", name, Signature(params))
		case i < 0:
			bare = append(bare, arg)
		case paths[i] != "":
			return nil, nil, fmt.Errorf("input %q is given twice", params[i].Name)
		case arg == params[i].Name+"=":
			return nil, nil, fmt.Errorf("--input %s names no file", arg)
		default:
			paths[i] = arg[len(params[i].Name)+1:]
		}
	}
	return paths, bare, nil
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
