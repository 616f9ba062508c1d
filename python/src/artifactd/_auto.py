"""What `_artifactd_start` calls, with a framework or a tool and the module that was imported."""

from __future__ import annotations

import contextlib
import functools
import http.client
import importlib
import json
import os
import sys
from typing import Any

from artifactd import _wrap

# The frameworks whose `enable` has been called, by the script or from here.
_enabled: set[str] = set()


def enable(framework: str, _module: str) -> None:
    """Turn a framework on with the settings of the environment, unless the script has done so."""
    if framework in _enabled or (framework == "torch" and _is_compile_worker()):
        return
    package = importlib.import_module("artifactd." + framework)
    if framework not in _enabled:  # importing the package may have imported another trigger
        _enabled.add(framework)
        package.enable()


def watch_registrations(_framework: str, module: str) -> None:
    """Note the kernels that the script registers before it first compiles."""
    if hasattr(sys.modules[module], "library"):
        importlib.import_module("artifactd._torch_registrations").watch()


def defer_to_script(framework: str, module: str) -> None:
    """Notice the script's own `enable`, whose settings must not be replaced by the defaults."""
    original = sys.modules[module].enable

    @functools.wraps(original)
    def noticed(*args: Any, **kwargs: Any) -> None:
        _enabled.add(framework)
        original(*args, **kwargs)

    vars(sys.modules[module])["enable"] = noticed


def _is_compile_worker() -> bool:
    """Inductor's workers only build kernels, which their parent looks up and publishes."""
    return any(script.endswith("_inductor/compile_worker/__main__.py") for script in sys.argv[:1])


def share_folders(tool: str, module: str) -> None:
    """Have `wrap` share a tool's cache folders, and wait until it has restored them."""
    if (address := _wrap.address()) is None:
        return
    url, token = address
    versions = _versions(tool, module)
    for name, folder in _FOLDERS[tool]().items():
        path = os.path.abspath(os.path.expanduser(folder))
        request: dict[str, object] = {
            "name": name,
            "dir": path,
            "tools": versions,
            "python": sys.executable,
        }
        request["expected"] = name == "vllm"  # the others are used only by some models and settings
        # It has no timeout: wrap bounds the wait for a builder, and a large folder takes a while.
        connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=None)
        # A background process may outlive wrap.
        with contextlib.closing(connection), contextlib.suppress(ConnectionError):
            headers = {"Authorization": "Bearer " + token}
            connection.request("POST", "/wrap/share", json.dumps(request), headers)
            connection.getresponse().read()


def _versions(tool: str, module: str) -> dict[str, str]:
    """Return the versions that this process uses. `wrap` adds Python's and the compilers'."""
    from importlib import metadata  # slow to import, and only these tools need it

    versions = {}
    for package in (tool, "torch", "triton"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = str(metadata.version(package))
    # A source tree has no metadata, and that of an editable install may be out of date.
    if version := getattr(sys.modules.get(tool) or sys.modules[module], "__version__", None):
        versions[tool] = str(version)
    return versions


def _setting(variable: str, default: str = "") -> str:
    return os.environ.get(variable) or default


def _vllm_root() -> str:
    return _setting("VLLM_CACHE_ROOT", _setting("XDG_CACHE_HOME", "~/.cache") + "/vllm")


def _sglang_root() -> str:
    return _setting("SGLANG_CACHE_DIR", "~/.cache/sglang")


# The roots of vLLM and SGLang also hold models, and facts about one machine's GPUs.
def _vllm() -> dict[str, str]:
    return {"vllm": _vllm_root() + "/torch_compile_cache"}


def _sglang() -> dict[str, str]:
    root = _sglang_root()
    folders = {
        "sglang": root + "/torch_compile_cache",
        "sglang-jit": _setting("SGLANG_JIT_CACHE_DIR", "~/.cache/sglang/jit"),
        "sglang-cute": os.environ.get("SGLANG_CUTE_AOT_CACHE_DIR", root + "/cute_aot"),
        "sglang-tilelang": _setting("TILELANG_CACHE_DIR", root + "/tilelang"),
    }
    return {name: folder for name, folder in folders.items() if folder}  # an empty one is off


def _flashinfer() -> dict[str, str]:
    return {"flashinfer": _setting("FLASHINFER_WORKSPACE_BASE", "~") + "/.cache/flashinfer"}


def _deep_gemm() -> dict[str, str]:
    # SGLang and vLLM set the variable before the first kernel, which may be after the import.
    if "sglang" in sys.modules:
        return {"deep_gemm": _setting("SGLANG_DG_CACHE_DIR", _sglang_root() + "/deep_gemm")}
    default = _vllm_root() + "/deep_gemm" if "vllm" in sys.modules else _setting("DJ_JIT_CACHE_DIR")
    if roots := _setting("DG_JIT_CACHE_DIR", default):
        return {"deep_gemm": roots.partition(":")[0]}  # it writes only to the first
    return {"deep_gemm": "~/.deep_gemm", "deep_jit": "~/.dj"}  # older and newer releases


_FOLDERS = {"vllm": _vllm, "sglang": _sglang, "flashinfer": _flashinfer, "deep_gemm": _deep_gemm}
