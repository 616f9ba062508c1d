"""Hooks in Inductor's building and loading of C++ kernels."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

from artifactd.torch._hooks.wrap import Hooks
from artifactd.torch._kernels import Kernels, is_truncated
from artifactd.torch._private.modules import codecache, inductor_config, module


def add(hooks: Hooks, kernels: Kernels) -> None:
    signature = inspect.signature(codecache.CppCodeCache.load_async.__func__)
    options = [name for name in inductor_config._config if name.startswith("cpp.")]
    options.remove("cpp.cxx")

    @hooks.around(codecache.CppCodeCache, "load_async")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs).arguments
        cls = call["cls"]
        recipe = [
            cls.__name__,
            [repr(item) for item in call.items() if item[0] not in ("cls", "submit_fn")],
            [repr(getattr(inductor_config, option)) for option in options],
        ]
        return kernels.load(
            recipe,
            lambda path, name: cls._load_library(str(path), name),
            lambda suffix: original(**call | {"main_code": call["main_code"] + suffix}),
        )

    @hooks.around(codecache.PyCodeCache, "load_by_key_path")
    def _(original: Any, cls: Any, key: str, path: str, *args: Any, **kwargs: Any) -> Any:
        with kernels.importing(key, Path(path)):
            return original(cls, key, path, *args, **kwargs)

    @hooks.around(codecache, "_worker_compile_cpp")
    def _(original: Any, lock: str, builders: Any) -> Any:
        library = Path(builders[-1].get_target_file_path())
        with module("utils._filelock").FileLock(lock, timeout=codecache.LOCK_TIMEOUT):
            if library.suffix == ".so" and library.exists() and is_truncated(library):
                library.unlink()
        return original(lock, builders)
