package bundle

import (
	"bytes"
	"cmp"
	"context"
	"debug/elf"
	_ "embed" // for the allocator map
	"errors"
	"fmt"
	"os"
	osexec "os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/system/memory"
	"github.com/artifactd/artifactd/internal/system/tool"
)

//go:embed c/allocator.c
var allocatorMap []byte

// libraries are a variant's shared libraries, after its object files have been linked.
type libraries struct {
	blobs     []artifact.Blob
	functions map[string][]int // the libraries that define each
}

func (l *libraries) add(blob artifact.Blob, functions []string) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(functions))) {
		l.functions[name] = append(l.functions[name], len(l.blobs))
	}
	l.blobs = append(l.blobs, blob)
}

func (v *builder) addLibraries(ctx context.Context) error {
	key := fmt.Sprintf("%s %q", v.entry.Target.Arch, v.Libraries)
	if v.bundle.linked[key] == nil {
		linked, err := v.bundle.readLibraries(ctx, v.Libraries, v.entry.Target)
		if err != nil {
			return err
		}
		v.bundle.linked[key] = linked
	}
	v.libraries = v.bundle.linked[key]
	v.entry.Libraries = v.libraries.blobs
	return nil
}

// readLibraries takes shared libraries as they are, and links all the object
// files into one more.
func (b *Bundle) readLibraries(ctx context.Context, names []file, target artifact.Target) (*libraries, error) {
	l := &libraries{functions: map[string][]int{}}
	var objects [][]byte
	var objectNames []file
	var objectBytes int
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return nil, fmt.Errorf("library %q is listed twice", name)
		}
		data, err := b.read(string(name), exec.MaxLibraryBytes)
		if err != nil {
			return nil, err
		}
		functions, err := exec.Functions(data, target)
		if err != nil {
			return nil, fmt.Errorf("library %q: %w", name, err)
		}
		parsed, err := elf.NewFile(bytes.NewReader(data))
		if err != nil {
			return nil, err
		}
		if parsed.Type == elf.ET_REL {
			objectBytes += len(data)
			if objectBytes > exec.MaxLibraryBytes {
				return nil, fmt.Errorf("the object files come to more than %d bytes", exec.MaxLibraryBytes)
			}
			objects, objectNames = append(objects, data), append(objectNames, name)
			continue
		}
		// The loader would look for the other one on the worker's disk.
		needed, _ := parsed.ImportedLibraries()
		if i := slices.IndexFunc(names, func(f file) bool { return slices.Contains(needed, path.Base(string(f))) }); i >= 0 {
			return nil, fmt.Errorf("library %q is linked against %q; link them into one, or list their object files", name, names[i])
		}
		l.add(b.blobs[string(name)], functions)
	}
	if len(objects) == 0 {
		return l, nil
	}
	data, err := link(ctx, objectNames, objects)
	if err != nil {
		return nil, fmt.Errorf("link %q: %w", objectNames, err)
	}
	functions, err := exec.Functions(data, target)
	if err != nil {
		return nil, fmt.Errorf("the library linked from %q: %w", objectNames, err)
	}
	l.add(b.keep(data), functions)
	return l, nil
}

func link(ctx context.Context, names []file, objects [][]byte) ([]byte, error) {
	dir, err := os.MkdirTemp("", "artifactd-link-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	cc := strings.Fields(cmp.Or(strings.TrimSpace(os.Getenv("CC")), "cc"))
	output, source := filepath.Join(dir, "bundle.so"), filepath.Join(dir, "allocator.c")
	// -Bsymbolic keeps a function named like one of the C library's bound to its own code.
	args := slices.Concat(cc[1:], []string{"-O2", "-fPIC", "-shared", "-Wl,-Bsymbolic,-z,noexecstack", "-o", output, source,
		"-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=free"})
	errs := []error{os.WriteFile(source, allocatorMap, 0o600)}
	var realNames []string // no name from the manifest reaches the command line
	for i, object := range objects {
		name := filepath.Join(dir, fmt.Sprintf("%d.o", i))
		args, realNames = append(args, name), append(realNames, name, string(names[i]))
		errs = append(errs, os.WriteFile(name, object, 0o600))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	messages, err := tool.Run(ctx, cc[0], append(args, "-lm")...)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if _, ran := errors.AsType[*osexec.ExitError](err); ran {
		return nil, fmt.Errorf("%s failed: %s", cc[0], strings.NewReplacer(realNames...).Replace(strings.TrimSpace(string(messages))))
	}
	if errors.Is(err, tool.ErrUnable) {
		return nil, fmt.Errorf("linking object files: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("object files need a C compiler; set CC: %w", err)
	}
	if info, err := os.Stat(output); err == nil && info.Size() > exec.MaxLibraryBytes {
		return nil, fmt.Errorf("the result has %d bytes, and the limit is %d", info.Size(), exec.MaxLibraryBytes)
	}
	return memory.ReadFile(output)
}
