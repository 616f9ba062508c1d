"""The places where Inductor needs a C++ compiler. They are the same in every release from 2.6 on.

Inductor builds a library in `CppCodeCache.load_async`, tests vector instructions in
`VecISA.check_build`, and asks which compiler it has through functions such as `is_gcc`.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._dynamo import convert_frame
from torch._inductor import codecache, config, cpp_builder, cpu_vec_isa

from artifactd._client import sha256
from artifactd._report import Report
from artifactd.torch import _names
from artifactd.torch._private import libraries

Loader = Callable[[], Any]

_FAMILIES = ("is_gcc", "is_clang", "is_apple_clang", "is_intel_compiler", "is_msvc_cl")
# The groups of Inductor's settings from which it derives the compiler's flags.
_FLAG_SETTINGS = ("cpp.", "aot_inductor.", "test_configs.use_libtorch")
# Before 2.8, kernels include a header by its path in this machine's cache folder.
_INCLUDE_BY_PATH = re.compile(r'(?m)^\s*#include "(/[^"]+)"')


@dataclasses.dataclass(frozen=True)
class Library:
    """A library that Inductor wants."""

    recipe: object
    """Its source and what decides its flags, without this machine's paths."""
    open: Callable[[Path, str], Any]
    """Loads a built library from a path, under a name."""
    build: Callable[[str], Loader]
    """Has Inductor build it, with a text added to its source."""
    in_background: bool


@dataclasses.dataclass(frozen=True)
class Probe:
    """A question that Inductor answers by running the compiler."""

    question: object
    run: Callable[[], Any]
    is_sound: Callable[[Any], bool] = lambda _answer: True
    """Whether a working compiler would give an answer."""


def intercept(
    report: Report, load: Callable[[Library], Loader], answer: Callable[[Probe], Any]
) -> None:
    """Send Inductor's uses of the compiler to `load` and `answer`, or raise and change nothing."""
    load_async = inspect.getattr_static(codecache.CppCodeCache, "load_async").__func__
    check_build = cpu_vec_isa.VecISA.check_build
    families = {n: getattr(cpp_builder, n) for n in _FAMILIES if hasattr(cpp_builder, n)}

    def family() -> Any:
        return answer(Probe(list(families), lambda: {n: ask() for n, ask in families.items()}))

    @functools.wraps(load_async)
    def load_library(*args: Any, **kwargs: Any) -> Any:
        library = None
        with report.tolerating("describing a kernel"):
            library = _describe(load_async, args, kwargs)
            # A graph from the local cache asks nothing, but the next worker must generate its code.
            family()
        return load(library) if library else load_async(*args, **kwargs)

    @functools.wraps(check_build)
    def check(isa: Any, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(check_build, isa, *args, **kwargs)
        question = [str(isa), isa.build_arch_flags(), repr(args), repr(kwargs)]
        used_by_torch = str(isa).upper() == torch.backends.cpu.get_cpu_capability()
        should_work = used_by_torch and not libraries.has_separate_sleef()
        return answer(Probe(question, run, lambda works: works or not should_work))

    def is_of_family(name: str) -> Any:
        # The builder chooses flags for the real compiler. The code generator only chooses pragmas.
        by_builder = sys._getframe(1).f_globals is vars(cpp_builder)
        return families[name]() if by_builder else family()[name]

    codecache.CppCodeCache.load_async = classmethod(load_library)
    cpu_vec_isa.VecISA.check_build = check
    for name in families:
        setattr(cpp_builder, name, functools.partial(is_of_family, name))


def _describe(load_async: Any, args: Any, kwargs: Any) -> Library | None:
    """Describe a call of `load_async`, unless it uses a GPU's toolkit or links local files."""
    call = inspect.signature(load_async).bind(*args, **kwargs).arguments
    (_, cls), (source_name, source), *_ = call.items()
    if call.get("extra_flags") or call.get("device_type", "cpu") != "cpu":
        return None
    isa = cpu_vec_isa.pick_vec_isa()
    recipe = [
        [cls.__module__, cls.__qualname__, repr(cls.cpp_compile_command_flags)],
        {name: _portable(v) for name, v in list(call.items())[1:] if name != "submit_fn"},
        [str(isa), isa.bit_width(), isa.build_macro()],
        {name: repr(_setting(name)) for name in _flag_settings()},
        [word for command in _commands() for word in command if word.startswith("-")],
    ]

    def build(suffix: str) -> Any:
        _drop_unknown_flags(isa)
        return load_async(**{**call, source_name: source + suffix})

    return Library(
        recipe,
        lambda path, name: cls._load_library(str(path), name),
        build,
        in_background=call.get("submit_fn") is not None,
    )


def _portable(argument: object) -> str:
    if not isinstance(argument, str):
        return repr(argument)
    return _INCLUDE_BY_PATH.sub(lambda include: sha256(Path(include[1]).read_bytes()), argument)


@functools.cache
def _flag_settings() -> list[str]:
    return [n for n in config._config if n.startswith(_FLAG_SETTINGS) and n != "cpp.cxx"]


def _setting(name: str) -> object:
    return functools.reduce(getattr, name.split("."), config)


def _commands() -> list[list[str]]:
    """List the commands that Inductor tries as its compiler."""
    names = [config.cpp.cxx] if isinstance(config.cpp.cxx, str) else config.cpp.cxx
    return [shlex.split(name) for name in names if name and name.strip()]


def is_installed() -> bool:
    return any(shutil.which(command[0]) for command in _commands())


def _drop_unknown_flags(isa: Any) -> None:
    """Fit an instruction set's flags to this compiler, which may be older than the probed one."""
    flags = tuple(isa.build_arch_flags().split())
    if flags and not _accepts(flags):
        known = " ".join(flag for flag in flags if _accepts((flag,)))
        if known:
            isa.build_arch_flags = lambda: known


@functools.cache
def _accepts(flags: tuple[str, ...]) -> bool:
    command = [*shlex.split(cpp_builder.get_cpp_compiler()), *flags, "-E", "-x", "c++", "-"]
    return subprocess.run(command, input=b"", capture_output=True).returncode == 0


def function_being_compiled() -> _names.Function | None:
    """Find the user's function in the arguments of Dynamo's compile, further up the stack."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_globals is vars(convert_frame) and frame.f_code.co_name == "_compile":
            code, variables, scope = map(frame.f_locals.get, ("code", "locals", "globals"))
            if code and variables is not None and scope:
                name = _names.name_of(code, variables, scope.get("__name__"))
                return _names.Function(name, inputs=_names.describe_inputs(variables))
    return None
