package folders

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// probeTimeout bounds a program that is asked for a version.
const probeTimeout = 10 * time.Second

// A compiler is a tool that a worker needs only to build a folder, and not to use it.
type compiler struct {
	name     string
	variable string   // names the program
	programs []string // otherwise the first of these that exists, once variables are expanded
}

var compilers = []compiler{
	{"cc", "CC", []string{"cc", "gcc", "clang"}},
	{"c++", "CXX", []string{"c++", "g++", "clang++"}},
	{"nvcc", "CUDACXX", []string{"$CUDA_HOME/bin/nvcc", "$CUDA_PATH/bin/nvcc", "nvcc", "/usr/local/cuda/bin/nvcc"}},
	{"hipcc", "HIPCXX", []string{"$ROCM_PATH/bin/amdclang", "/opt/rocm/bin/amdclang"}},
}

func isCompiler(tool string) bool {
	return slices.ContainsFunc(compilers, func(c compiler) bool { return c.name == tool })
}

var (
	pythonName = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(python|pypy)[0-9.]*t?$`)
	})
	// compilerPackage matches the metadata of the Python packages that generate code, or that it links to.
	compilerPackage = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(torch|(?:pytorch_)?triton(?:_rocm)?|jax|jaxlib|vllm|sglang|sgl(?:ang)?_kernel|flashinfer_python|` +
			`(?:sgl_)?deep_gemm|tilelang|apache_tvm_ffi|nvidia_cutlass_dsl|nvidia_cuda_(?:nvcc|nvrtc|runtime)(?:_cu\d+)?|numba|cupy\w*|tensorrt|tensorflow)` +
			`-([^-]+).*\.(?:dist|egg)-info$`)
	})
)

// pythonProbe prints the interpreter's version and its search path. It runs none of the user's start-up modules.
const pythonProbe = `import site, sys
site.execsitecustomize = site.execusercustomize = lambda: None
site.main()
print("\nversion", sys.implementation.cache_tag + getattr(sys, "abiflags", ""))
for path in sys.path: print("path", path)`

// Tools returns the versions of the tools that a command may compile with: its Python, that
// Python's compiler packages, the C and GPU compilers, and the variables that choose a GPU architecture.
func Tools(ctx context.Context, command []string) map[string]string {
	found := make([]string, len(compilers))
	var probes sync.WaitGroup
	for i, c := range compilers {
		probes.Go(func() { found[i] = c.version(ctx) })
	}
	tools := pythonTools(ctx, pythonOf(command))
	probes.Wait()
	for i, version := range found {
		if version != "" {
			tools[compilers[i].name] = version
		}
	}
	for _, variable := range []string{"TORCH_CUDA_ARCH_LIST", "FLASHINFER_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH", "HSA_OVERRIDE_GFX_VERSION", "ATEN_CPU_CAPABILITY"} {
		if value := os.Getenv(variable); value != "" {
			tools[variable] = value
		}
	}
	return tools
}

// version returns "" if the compiler is missing or does not work.
func (c compiler) version(ctx context.Context) string {
	command := strings.Fields(os.Getenv(c.variable))
	for _, program := range c.programs {
		if path, err := exec.LookPath(os.ExpandEnv(program)); err == nil && len(command) == 0 {
			command = []string{path}
		}
	}
	if len(command) == 0 {
		return ""
	}
	text, err := probe(ctx, command[0], append(command[1:], "--version")...)
	if errors.Is(err, context.DeadlineExceeded) {
		return "unknown"
	} else if err != nil {
		return ""
	}
	first, _, _ := strings.Cut(text, "\n")
	if _, rest, isGCC := strings.Cut(first, " ("); isGCC && !strings.Contains(first, "version") {
		first = "(" + rest // without the name that it was called by
	}
	return cmp.Or(field(text, "Cuda compilation tools,"), first)
}

// pythonOf finds the interpreter that a command names, itself or in its script's first line, or else the one on the path.
func pythonOf(command []string) string {
	words := slices.Clone(command)
	if len(command) > 0 {
		words = slices.Insert(words, 1, interpreterLine(command[0])...)
	}
	for _, word := range append(words, "python3", "python") {
		if pythonName().MatchString(filepath.Base(word)) {
			if path, err := exec.LookPath(word); err == nil {
				return path
			}
		}
	}
	return ""
}

func interpreterLine(program string) []string {
	path, _ := exec.LookPath(program)
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	line, _ := bufio.NewReader(file).ReadSlice('\n')
	if rest, isScript := strings.CutPrefix(string(line), "#!"); isScript {
		return strings.Fields(rest)
	}
	return nil
}

func pythonTools(ctx context.Context, python string) map[string]string {
	tools := map[string]string{}
	if python == "" {
		return tools
	}
	text, _ := probe(ctx, python, "-S", "-c", pythonProbe)
	tools["python"] = cmp.Or(field(text, "version"), "unknown")
	for line := range strings.Lines(text) {
		entries, _ := os.ReadDir(field(line, "path"))
		for _, entry := range entries {
			if match := compilerPackage().FindStringSubmatch(strings.ToLower(entry.Name())); match != nil && tools[match[1]] == "" {
				tools[match[1]] = match[2]
			}
		}
	}
	return tools
}

func output(program string, args ...string) (string, error) {
	return probe(context.Background(), program, args...)
}

// probe returns what a program prints. If that takes too long, the error is [context.DeadlineExceeded].
func probe(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	command.Env, command.WaitDelay = append(os.Environ(), "LC_ALL=C"), time.Second
	text, err := command.Output()
	return strings.TrimSpace(string(text)), cmp.Or(ctx.Err(), err)
}
