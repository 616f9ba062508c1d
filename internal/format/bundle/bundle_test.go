//go:build linux

package bundle_test

import (
	"archive/zip"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/guard"
	"github.com/artifactd/artifactd/internal/format/bundle"
	"github.com/artifactd/artifactd/internal/format/bundle/bundletest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, dir, name string, data []byte) {
	must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
}

func read(t *testing.T, dir, name string) []byte {
	data, err := os.ReadFile(filepath.Join(dir, name))
	must(t, err)
	return data
}

// chain builds testdata/chain: y = 4*bias + x for up to 4 elements, through three buffers.
func chain(t *testing.T) string {
	dir := bundletest.Build(t, "testdata/chain")
	bundletest.CC(t, dir, "-shared", "kernels.o", "-o", "kernels.so")
	write(t, dir, "bias.bin", floats(1, 2, 3, 4).Data)
	return dir
}

func floats(values ...float32) artifact.Tensor {
	return artifact.NewTensor(artifact.Float32, []int64{int64(len(values))}, values)
}

func runEntry(t *testing.T, entry *artifact.Entry, open bundletest.Opener, x artifact.Tensor) *exec.Result {
	t.Helper()
	e, err := exec.Load(entry, open)
	must(t, err)
	defer e.Close()
	rt := exec.NewRuntime(2)
	defer rt.Close()
	result, err := e.Run(t.Context(), rt, []artifact.Tensor{x}, exec.RunOptions{})
	must(t, err)
	return result
}

func checkChain(t *testing.T, path string) artifact.Publication {
	t.Helper()
	p, open, err := bundletest.Read(t, path)
	must(t, err)
	result := runEntry(t, &p.Entries[0], open, floats(10, 20, 30))
	if got := artifact.Values[float32](result.Outputs[0]); !slices.Equal(got, []float32{14, 28, 42}) || result.ArenaBytes > 80 {
		t.Errorf("got %v, in an arena of %d bytes", got, result.ArenaBytes)
	}
	return p
}

func TestEveryFormOfABundleIsTheSameCode(t *testing.T) {
	dir := chain(t)
	want := checkChain(t, dir)
	var zipped bytes.Buffer
	w := zip.NewWriter(&zipped)
	must(t, w.AddFS(os.DirFS(filepath.Dir(dir))))
	must(t, w.Close())
	elsewhere := t.TempDir()
	write(t, elsewhere, "chain.zip", zipped.Bytes())
	text := strings.NewReplacer("\n", "\r\n", `"kernels.so"`, `"./kernels.so"`).Replace(string(read(t, dir, "bundle.json")))
	write(t, dir, "bundle.json", []byte(strings.Replace(text, "kernels.so", "k\xe9rnels.so", 1)))
	if _, err := bundle.Open(dir); err == nil || !strings.Contains(err.Error(), "not UTF-8") {
		t.Errorf("a manifest in Windows-1252 gives %v", err)
	}
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	must(t, err)
	write(t, dir, "bundle.json", []byte(wide))
	if got := checkChain(t, dir); got.Code.Hash != want.Code.Hash {
		t.Errorf("a manifest in UTF-16 is code %s", got.Code.Hash.Short())
	}
	write(t, dir, "bundle.json", []byte("\uFEFF"+text))

	for _, path := range []string{dir + "/", filepath.Join(dir, "bundle.json"), filepath.Join(elsewhere, "chain.zip")} {
		if got := checkChain(t, path); !bundle.Is(path) || got.Code.Hash != want.Code.Hash || got.Name != "chain" {
			t.Errorf("%s is code %s named %q", path, got.Code.Hash.Short(), got.Name)
		}
	}
	write(t, dir, "bias.bin", floats(1, 2, 3, 5).Data)
	if checkChain(t, dir).Code.Hash == want.Code.Hash || bundle.Is(filepath.Join(dir, "bias.bin")) {
		t.Error("a changed constant kept the code's hash, or passes for a bundle")
	}
}

func TestGuardsMeanWhatTheySay(t *testing.T) {
	dir := chain(t)
	manifest := string(read(t, dir, "bundle.json"))
	for text, want := range map[string][]int{
		"n <= 2": {0, 1, 2}, "n < 2": {0, 1}, "n >= 3": {3, 4}, "n > 3": {4}, "n != 1": {0, 2, 3, 4},
		"n % 2 == 0": {0, 2, 4}, "((n + 1) / 2 * -1 == 0 - 2)": {3, 4},
	} {
		write(t, dir, "bundle.json", []byte(strings.Replace(manifest, "n <= 4", text, 1)))
		p, _, err := bundletest.Read(t, dir)
		must(t, err)
		manager, err := guard.Parse(p.Entries[0].Guards)
		must(t, err)
		var got []int
		for n := range 5 {
			if ok, _ := manager.Check(&guard.Frame{Inputs: []artifact.Tensor{floats(make([]float32, n)...)}}); ok {
				got = append(got, n)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q accepts %v, want %v", text, got, want)
		}
	}
}

func TestADimensionMayHaveAnyNameAndATargetEveryFeatureOfThisMachine(t *testing.T) {
	dir := chain(t)
	manifest := string(read(t, dir, "bundle.json"))
	for _, name := range []string{"chan", "range", "_", "größe2"} {
		guards := fmt.Sprintf(`"target": %q, "guards": ["%s <= 4"]`, artifact.Host(), name)
		write(t, dir, "bundle.json", []byte(strings.NewReplacer(`"n"`, `"`+name+`"`, `"guards": ["n <= 4"]`, guards).Replace(manifest)))
		if p := checkChain(t, dir); p.Code.Inputs[0].Axes[0].Name != name {
			t.Errorf("the inputs are %+v", p.Code.Inputs)
		}
	}
}

func TestObjectFilesAreLinkedToTheRuntimesAllocator(t *testing.T) {
	dir := chain(t)
	write(t, dir, "bundle.json", bytes.Replace(read(t, dir, "bundle.json"), []byte("kernels.so"), []byte("kernels.o"), 1))
	p, open, err := bundletest.Read(t, dir)
	must(t, err)
	f, err := open(p.Entries[0].Libraries[0])
	must(t, err)
	defer f.Close()
	library, err := elf.NewFile(f)
	must(t, err)
	symbols, err := library.ImportedSymbols()
	must(t, err)
	for _, s := range symbols {
		if slices.Contains([]string{"malloc", "calloc", "realloc", "aligned_alloc", "free"}, s.Name) {
			t.Errorf("the library still takes %s from the C library", s.Name)
		}
	}
	checkChain(t, dir)
}

func TestBadBundlesAreRefusedByName(t *testing.T) {
	dir := chain(t)
	manifest, library := string(read(t, dir, "bundle.json")), read(t, dir, "kernels.so")
	write(t, dir, "cut.so", library[:len(library)/2])
	write(t, dir, "cut.o", read(t, dir, "kernels.o")[:300])
	foreign := slices.Clone(library)
	binary.LittleEndian.PutUint16(foreign[18:], uint16(elf.EM_RISCV))
	write(t, dir, "foreign.so", foreign)
	// Loading this one would end the test.
	write(t, dir, "needy.c", []byte(`int helper(void); void abort(void);
		int add(void) { return helper(); } __attribute__((constructor)) void trap(void) { abort(); }`))
	bundletest.CC(t, dir, "-shared", "needy.c", "-o", "needy.so")
	bundletest.CC(t, dir, "-c", "needy.c")
	bundletest.CC(t, dir, "-shared", "needy.c", "-Wl,--no-as-needed", "kernels.so", "-o", "linked.so")
	write(t, filepath.Dir(dir), "outside.so", library)
	must(t, os.Symlink("../outside.so", filepath.Join(dir, "link.so")))
	must(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))

	for _, c := range []struct{ old, new, want string }{
		{"kernels.so", "cut.so", `"cut.so": it is truncated`},
		{"kernels.so", "cut.o", `"cut.o": it is truncated`},
		{"kernels.so", "foreign.so", `"foreign.so": it is built for the architecture riscv64`},
		{"kernels.so", "kernels.c", `"kernels.c": it is not an ELF file`},
		{"kernels.so", "needy.so", `"needy.so": it needs ["helper"]`},
		{"kernels.so", "needy.o", `["needy.o"]: it needs ["helper"]`},
		{`"kernels.so"`, `"kernels.o", "needy.o"`, "needy.o"},
		{`"kernels.so"`, `"kernels.o", "kernels.so"`, `defines the symbol "add"`},
		{`"kernels.so"`, `"kernels.so", "linked.so"`, `"linked.so" is linked against "kernels.so"`},
		{`"kernels.so"`, `"kernels.o", "./kernels.o"`, `"kernels.o" is listed twice`},
		{"kernels.so", "../outside.so", `"../outside.so" leaves the bundle`},
		{"kernels.so", filepath.Join(dir, "kernels.so"), "leaves the bundle"},
		{"kernels.so", "link.so", `"link.so" leaves the bundle`},
		{"bias.bin", "pipe", `"pipe" is not a regular file`},
		{"bias.bin", "absent", `no file "absent"`},
		{`"shape": [4], "file"`, `"shape": [5], "file"`, `take 20 bytes, and "bias.bin" has 16`},
		{`"entry": "add"`, `"entry": "sub"`, `the symbol "sub" is missing`},
		{`"entry": "add"`, `"entry": "add", "convention": "mlir"`, "llvm.emit_c_interface"},
		{`"entry": "add"`, `"entry": "add", "convention": "pascal"`, `unknown convention "pascal"`},
		{`"offset": 64`, `"offset": 0`, `"a" and "b" share`},
		{`"offset": 64`, `"offset": 65`, "not a multiple of 64"},
		{`[4], "offset": 64`, `["n"], "offset": 64`, "needs a fixed size"},
		{`"writes": ["a"]`, `"writes": ["a", "x"]`, `writes to input "x"`},
		{`"writes": ["a"]`, `"writes": ["b"]`, `reads "a", which no earlier task writes`},
		{`"writes": ["y"]`, `"writes": ["z"]`, `named "z"`},
		{`"writes": ["y"]`, `"writes": ["a"]`, `no task writes the output "y"`},
		{`"name": "c"`, `"name": "x"`, `"x" is used twice`},
		{"n <= 4", "m <= 4", `no input has a dimension named "m"`},
		{"n <= 4", "n", "one comparison"},
		{"n <= 4", "f(n) <= 4", "only integers"},
		{"n <= 4", "n <= 4 // 2", "one / rounds down"},
		{`"tiles": "n"`, `"tiles": "(n + 7) // 8"`, "one / rounds down"},
		{`"tiles": "n"`, `"tiles": "n /* 2 */"`, "only integers"},
		{`"tiles": "n"`, `"tiles": "(n + 1"`, "it is malformed"},
		{"n <= 4", strings.Repeat("(n+n/2+n/3+n/5)*", 25) + "n <= 4", "too long"},
		{`["n"]`, `["n + 1"]`, `named "n"`},
		{`["n"]`, `[-1]`, "give an open axis a name"},
		{`"float32"`, `"float"`, `unknown dtype "float"`},
		{`"guards"`, `"gaurds"`, `unknown field "gaurds"`},
		{`"guards"`, `"Guards": [], "guards"`, "appears twice"},
		{`"guards"`, `"target": "linux/loong64", "guards"`, "the target is loong64"},
		{`"guards"`, `"target": "linux/amd64+avx2+fam", "guards"`, `unknown CPU feature "fam"; those of amd64 are ["avx2"`},
		{`"guards"`, `"target": "linux/amd64+neon", "guards"`, `unknown CPU feature "neon"`},
		{`"guards"`, `"target": "linux/arm64+", "guards"`, `unknown CPU feature ""`},
		{`"guards"`, `"target": "avx2", "guards"`, "does not have the form"},
		{`["n <= 4"]`, `"n <= 4"`, "line 6"},
		{`"format": 1,`, `"format": 1`, "line 3"},
		{`"format": 1`, `"format": 2`, "format 2 is unknown"},
	} {
		write(t, dir, "bundle.json", []byte(strings.Replace(manifest, c.old, c.new, 1)))
		if _, _, err := bundletest.Read(t, dir); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %s: got %v, want %q", c.new, err, c.want)
		}
	}
}

func TestAnExportLoadsAsTheSameCodeAndIsChecked(t *testing.T) {
	p, open, err := bundletest.Read(t, chain(t))
	must(t, err)
	jit := p.Entries[0]
	jit.Kind = artifact.JIT
	other := jit
	other.Backend = "another"
	state := &artifact.State{Code: p.Code, Entries: []artifact.Record{{Entry: other}, {Entry: jit}, {Entry: p.Entries[0]}}}
	var out bytes.Buffer
	_, err = bundle.Export(&out, "renamed", state, func(blob artifact.Blob) (io.ReadCloser, error) { return open(blob) })
	must(t, err)
	dir := t.TempDir()
	write(t, dir, "export", out.Bytes())
	got := checkChain(t, filepath.Join(dir, "export"))
	if len(got.Entries) != 2 || got.Entries[0].ID() != p.Entries[0].ID() || got.Entries[1].Kind != artifact.Precompiled || got.Name != "renamed" {
		t.Errorf("got %+v", got)
	}

	for want, data := range map[string][]byte{
		"not a whole zip file": out.Bytes()[:out.Len()-100],
		"blobs/":               bytes.Replace(out.Bytes(), floats(1, 2, 3, 4).Data, floats(1, 2, 3, 5).Data, 1),
	} {
		write(t, dir, "export", data)
		if _, _, err := bundletest.Read(t, filepath.Join(dir, "export")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
