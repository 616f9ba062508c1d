package exec

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec/internal/native"
)

var architectures = map[elf.Machine]string{
	elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64", elf.EM_RISCV: "riscv64", elf.EM_PPC64: "ppc64le", elf.EM_LOONGARCH: "loong64",
}

// Functions lists the functions that an ELF shared library or object file defines.
// It only reads the file, and refuses one that is cut short or built for another
// architecture than target's, or a library that needs a symbol which nothing provides.
func Functions(data []byte, target artifact.Target) ([]string, error) {
	file, err := readELF(data, target)
	if err != nil {
		return nil, err
	}
	read := file.DynamicSymbols
	if file.Type == elf.ET_REL {
		read = file.Symbols
	}
	symbols, err := read()
	if err != nil {
		return nil, fmt.Errorf("its symbols cannot be read: %w", err)
	}
	var functions, missing []string
	for _, s := range symbols {
		kind, binding := elf.ST_TYPE(s.Info), elf.ST_BIND(s.Info)
		switch {
		case s.Section != elf.SHN_UNDEF:
			if binding != elf.STB_LOCAL && (kind == elf.STT_FUNC || kind == elf.STT_GNU_IFUNC) {
				functions = append(functions, s.Name)
			}
		// A symbol with a version was found when the library was linked.
		case file.Type == elf.ET_DYN && binding == elf.STB_GLOBAL && s.Version == "" && !native.Provides(s.Name):
			missing = append(missing, s.Name)
		}
	}
	needed, err := file.ImportedLibraries()
	if err != nil {
		return nil, fmt.Errorf("its dependencies cannot be read: %w", err)
	}
	if len(missing) > 0 && !slices.ContainsFunc(needed, isThirdParty) {
		return nil, fmt.Errorf("it needs %q, which neither the runtime nor the C library provides", missing)
	}
	return functions, nil
}

// callsRuntime reports whether a library needs a symbol of the runtime.
func callsRuntime(file *elf.File) bool {
	symbols, _ := file.DynamicSymbols() // the loader reports a table that cannot be read
	return slices.ContainsFunc(symbols, func(s elf.Symbol) bool {
		return s.Section == elf.SHN_UNDEF && native.IsRuntimeSymbol(s.Name)
	})
}

// isThirdParty reports whether a library is not a system library, so that only the
// worker that loads it can tell which symbols it provides.
func isThirdParty(library string) bool {
	name, _, _ := strings.Cut(library, ".")
	return !slices.Contains([]string{"libc", "libm", "libdl", "librt", "libpthread", "libgcc_s", "libstdc++"}, name) &&
		!strings.HasPrefix(name, "ld-")
}

func readELF(data []byte, target artifact.Target) (*elf.File, error) {
	if !bytes.HasPrefix(data, []byte(elf.ELFMAG)) {
		return nil, errors.New("it is not an ELF file")
	}
	truncated := fmt.Errorf("it is truncated: it ends after %d bytes", len(data))
	file, err := elf.NewFile(bytes.NewReader(data))
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, truncated
	}
	if err != nil {
		return nil, fmt.Errorf("it is a damaged ELF file: %w", err)
	}
	arch := architectures[file.Machine]
	if arch == "" || file.Class != elf.ELFCLASS64 || file.Data != elf.ELFDATA2LSB {
		arch = fmt.Sprintf("%v (%v, %v)", file.Machine, file.Class, file.Data)
	}
	if arch != target.Arch {
		return nil, fmt.Errorf("it is built for the architecture %s, and the target is %s", arch, target.Arch)
	}
	if file.Type != elf.ET_DYN && file.Type != elf.ET_REL {
		return nil, errors.New("it is neither a shared library nor an object file")
	}
	// The loader maps segments unchecked, and dies of SIGBUS in one that is cut short.
	for _, p := range file.Progs {
		if size := uint64(len(data)); p.Filesz > size || p.Off > size-p.Filesz {
			return nil, truncated
		}
	}
	return file, nil
}
