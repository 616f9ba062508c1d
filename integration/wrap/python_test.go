//go:build linux

package wrap_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func TestPythonStartsAsWithoutWrap(t *testing.T) {
	t.Parallel()
	const script = `
import importlib, importlib.util, sys
print(sys.modules.get("sitecustomize"), [name for name in sys.modules if name.startswith("artifactd")])
print([folder for folder in sys.path if "wrap-" not in folder], type(importlib.util.find_spec("vllm")) is type(sys.__spec__))
import vllm
print(type(vllm.__spec__) is type(sys.__spec__), type(vllm.__loader__), importlib.reload(vllm).runs)`
	for _, theirs := range []string{"", "import sys; print(__name__, __file__); sys.path.append('/added')", "raise ValueError('theirs')"} {
		m := newMachine(t, "PYTHONPATH=site")
		m.write("site/vllm.py", "runs = globals().get('runs', 0) + 1")
		if theirs != "" {
			m.write("site/sitecustomize.py", theirs)
		}
		plain, wrapped := m.run(python(t), "-c", script), m.wrap(python(t), "-c", script)
		equal(t, "the output", wrapped.stdout, plain.stdout)
		equal(t, wrapped.stderr, strings.HasPrefix(wrapped.stderr, plain.stderr), true)
	}
}

// standIns gives a machine the start-up modules of the package, with frameworks and `enable` functions that only print.
func standIns(t *testing.T) *machine {
	m := newMachine(t, "ARTIFACT_ENABLE=torch,jax,triton")
	for _, name := range []string{"_artifactd_start.py", "artifactd.pth", "artifactd/_auto.py"} {
		content, err := os.ReadFile("../../python/src/" + name)
		testcluster.Must(t, err)
		m.write(name, string(content))
	}
	for name, content := range map[string]string{
		"artifactd/__init__": "", "artifactd/_wrap": "", "torch/__init__": "", "torch/_inductor/__init__": "",
		"artifactd/jax":              "def enable(by='default'): import jax; print('jax', by)",
		"artifactd/triton":           "def enable(): raise KeyError('broken')",
		"artifactd/torch":            "def enable(by='default'): import torch._inductor.compile_fx; print('torch', by, torch._inductor.compile_fx.whole)",
		"torch/_dynamo":              "import torch._inductor.codecache",
		"torch/_inductor/codecache":  "",
		"torch/_inductor/compile_fx": "import torch._inductor.codecache; whole = True",
		"jax":                        "", "triton": "",
	} {
		m.write(name+".py", content)
	}
	return m
}

func TestAFrameworkIsTurnedOnByItsImport(t *testing.T) {
	t.Parallel()
	m, python := standIns(t), python(t)
	run := func(m *machine, script string) result {
		return m.run(python, "-c", "import site; site.addsitedir('.')\n"+script)
	}
	for script, want := range map[string]string{
		"import torch, torch._dynamo":                                  "",
		"import torch._dynamo, torch._inductor.compile_fx; print(1)":   "torch default True\n1\n",
		"import torch._inductor.compile_fx":                            "torch default True\n",
		"import torch._inductor.codecache":                             "torch default True\n",
		"import artifactd.torch; artifactd.torch.enable('script')":     "torch script True\n",
		"from artifactd.jax import enable; enable('script')":           "jax script\n",
		"import artifactd.jax, jax; artifactd.jax.enable('script')":    "jax default\njax script\n",
		"import importlib.util as u; u.find_spec('jax'); print('end')": "end\n",
	} {
		equal(t, script, run(m, script), result{stdout: want})
	}
	equal(t, "a failure", run(m, "import triton"), result{stderr: "artifactd: what triton compiles is not shared: KeyError('broken')\n"})
	equal(t, "a choice", run(m.with("ARTIFACT_ENABLE=jax, tf"), "import triton, jax"),
		result{"jax default\n", "artifactd: ARTIFACT_ENABLE takes torch, jax and triton, not 'tf'\n", 0})
}

func TestEveryChildIsWatched(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.write("triton.py", "__version__ = '0'")
	m.write("job.py", `
import multiprocessing, subprocess, sys
def check():
    import triton
    print("artifactd.triton" in sys.modules, flush=True)
if __name__ == "__main__":
    for method in "fork", "spawn":
        child = multiprocessing.get_context(method).Process(target=check)
        child.start()
        child.join()
    subprocess.run([sys.executable, "-c", "import job; job.check()"])`)
	equal(t, "the output", m.wrap(python(t), "job.py").stdout, "True\nTrue\nTrue\n")
}

func TestThePackageIsRepairedAndKeptFromOthers(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "ARTIFACT_CACHE=cache")
	first := m.environment()["PYTHONPATH"]
	start := filepath.Join(first, "sitecustomize.py")
	testcluster.Must(t, os.WriteFile(start, []byte("print('damaged')"), 0o600))
	equal(t, "the output", m.wrap(python(t), "-c", "").stdout, "")
	testcluster.Must(t, os.Chmod(m.home+"/cache", 0o777))
	second := m.environment()["PYTHONPATH"]
	if !strings.HasPrefix(first, m.home) || second == "" || strings.HasPrefix(second, m.home) {
		t.Errorf("it was in %q, and in a shared cache it is in %q", first, second)
	}
}

func TestTheToolsFoldersAreShared(t *testing.T) {
	t.Parallel()
	const script = `
import os, pathlib, sys
os.environ["SGLANG_JIT_CACHE_DIR"] = "jit"
import vllm, flashinfer, deep_gemm, sglang
os.environ["VLLM_CACHE_ROOT"] = "late"
import vllm.compilation.decorators
for name in sys.argv[1:]:
    path = pathlib.Path(name)
    print(int(path.exists()), end="")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(name)`
	files := []string{
		"listed/a", ".cache/vllm/torch_compile_cache/a", ".cache/flashinfer/0.1/90/cached_ops/a.so", ".cache/vllm/deep_gemm/cache/a", "jit/a",
		"late/torch_compile_cache/a", ".cache/vllm/assets/a", ".cache/flashinfer/0.1/90/flashinfer_jit.log", ".cache/sglang/ple/a",
	}
	store, python := "ARTIFACT_DATA="+t.TempDir(), python(t)
	found := func(vllm string) string {
		m := newMachine(t, store, "PATH=/nowhere")
		for _, name := range []string{"vllm/__init__", "vllm/compilation/decorators", "flashinfer", "deep_gemm", "sglang"} {
			m.write(name+".py", "__version__ = '1'")
		}
		m.write("vllm/__init__.py", "__version__ = '"+vllm+"'")
		r := m.wrap(append([]string{"--share", "listed=listed", python, "-c", script}, files...)...)
		equal(t, r.stderr, r.warnings(), 0)
		return r.stdout
	}
	equal(t, "cold", found("1"), "000000000")
	equal(t, "warm", found("1"), "111111000")
	equal(t, "with another vLLM", found("2"), "101110000")
}

func TestACompilersFolderGetsNoSubfolderForItsScopeIfItIsShared(t *testing.T) {
	t.Parallel()
	const script = `
import os
from artifactd import _folders
for folder in "shared/triton", "other":
    _folders.move(folder, "KEY", folder)
    print(os.environ.get(folder, folder))`
	r := newMachine(t).wrap("--scope", "pr,main", "--share", "kernels=shared", python(t), "-c", script)
	equal(t, "the folders", r.stdout, "shared/triton\nother/scope-KEY\n")
}
