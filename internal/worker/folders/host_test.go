package folders

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// standIns writes files, all executable, and returns their folder.
func standIns(t *testing.T, written files) string {
	root := t.TempDir()
	for name, content := range written {
		path := filepath.Join(root, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(content), 0o755))
	}
	return root
}

func TestTheHostsFingerprint(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("describes Linux hosts")
	}
	twoModels := files{
		"proc/driver/nvidia/version":            "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5\nGCC version:  gcc version 12.3.0",
		"proc/driver/nvidia/gpus/1/information": "Model: \t\t NVIDIA H100\nDevice Minor: \t 0",
		"proc/driver/nvidia/gpus/2/information": "Model: \t\t NVIDIA L4\nDevice Minor: \t 1",
		"dev/nvidia1":                           "",
		"bin/nvidia-smi":                        "#!/bin/sh\necho too slow to be asked",
	}
	both := maps.Clone(twoModels)
	both["dev/nvidia0"] = ""
	for name, c := range map[string]struct {
		root, env files
		want      map[string]string
	}{
		"x86": {root: files{
			"proc/cpuinfo":                   "cpu family\t: 6\nflags\t\t: fpu sse2 hypervisor avx512_vnni amx_tile md_clear\n",
			"lib/x86_64-linux-gnu/libc.so.6": "\x00GNU C Library (Debian) stable release version 2.36.\nCopyright",
		}, want: map[string]string{cpuTrait: "amx_tile avx512_vnni sse2", "libc": "glibc 2.36", "NVIDIA GPU": "", "AMD GPU": ""}},
		"arm":         {root: files{"proc/cpuinfo": "Features\t: sve asimd\n"}, want: map[string]string{cpuTrait: "asimd sve"}},
		"a container": {root: twoModels, env: files{"CUDA_VISIBLE_DEVICES": "0"}, want: map[string]string{"NVIDIA GPU": "NVIDIA L4", "NVIDIA driver": "550.54.15"}},
		"two models":  {root: both, env: files{"CUDA_VISIBLE_DEVICES": "1"}, want: map[string]string{"NVIDIA GPU": "NVIDIA H100; NVIDIA L4; CUDA_VISIBLE_DEVICES=1"}},
		"hidden":      {root: both, env: files{"CUDA_VISIBLE_DEVICES": ""}, want: map[string]string{"NVIDIA GPU": "", "NVIDIA driver": ""}},
		"only nvidia-smi": {
			root: files{"bin/nvidia-smi": "#!/bin/sh\necho 'NVIDIA A100, 8.0, 535.1'; echo 'NVIDIA A100, 8.0, 535.1'"},
			want: map[string]string{"NVIDIA GPU": "NVIDIA A100, 8.0, 535.1"},
		},
		"no driver": {root: files{"bin/nvidia-smi": "#!/bin/sh\necho failed; exit 9"}, want: map[string]string{"NVIDIA GPU": ""}},
		"amd": {root: files{
			"dev/kfd": "", "sys/module/amdgpu/version": "6.8.5\n",
			"sys/class/kfd/kfd/topology/nodes/0/properties": "simd_count 0\ngfx_target_version 0\n",
			"sys/class/kfd/kfd/topology/nodes/1/properties": "simd_count 1216\ngfx_target_version 90402\n",
		}, want: map[string]string{"AMD GPU": "gfx 90402 with 1216 SIMDs", "AMD driver": "6.8.5"}},
	} {
		t.Run(name, func(t *testing.T) {
			root := standIns(t, c.root)
			t.Setenv("PATH", filepath.Join(root, "bin"))
			for _, variable := range []string{"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"} {
				value, set := c.env[variable]
				if t.Setenv(variable, value); !set {
					must(t, os.Unsetenv(variable))
				}
			}
			got, err := describeHost(root)
			must(t, err)
			for trait, want := range c.want {
				if got[trait] != want {
					t.Errorf("%s is %q, not %q", trait, got[trait], want)
				}
			}
		})
	}
}

func TestToolsAreThoseOfTheCommandsEnvironment(t *testing.T) {
	python, err := exec.Command("python3", "-c", "import sys; print(sys.executable, end='')").Output()
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip("needs python3")
	}
	must(t, err)
	root := standIns(t, files{
		"bin/gcc":       "#!/bin/sh\necho 'gcc (Debian 12.2.0-14) 12.2.0'; echo Copyright",
		"cuda/bin/nvcc": "#!/bin/sh\necho 'nvcc: NVIDIA (R) Cuda compiler driver'; echo 'Cuda compilation tools, release 12.4, V12.4.131'",
		"bin/serve":     "#!" + string(python) + "\n",

		"site/torch-2.9.0+cu128.dist-info/METADATA": "",
		"site/requests-2.0.dist-info/METADATA":      "",
		"site/sitecustomize.py":                     "raise SystemExit",
	})
	for variable, value := range (files{"PATH": root + "/bin", "CUDA_HOME": root + "/cuda", "PYTHONPATH": root + "/site", "CC": "", "CUDACXX": "", "CXX": "/no/such/c++"}) {
		t.Setenv(variable, value)
	}
	for _, command := range [][]string{{"serve"}, {"env", "X=1", string(python), "serve.py"}} {
		got := Tools(t.Context(), command)
		for tool, want := range (files{"cc": "(Debian 12.2.0-14) 12.2.0", "c++": "", "nvcc": "release 12.4, V12.4.131", "torch": "2.9.0+cu128", "requests": ""}) {
			if got[tool] != want {
				t.Errorf("for %q, %s is %q, not %q", command, tool, got[tool], want)
			}
		}
		if !strings.HasPrefix(got["python"], "cpython-3") {
			t.Errorf("for %q, python is %q", command, got["python"])
		}
	}
}
