"""Calls `artifactd._auto` when the process has imported a compiler that ARTIFACT_ENABLE names.

Every Python process of a job imports this module as it starts, through `sitecustomize` or
`artifactd.pth`. So it imports nothing else, and runs on any Python from 2.7 on.
"""

# ruff: noqa: F401, SIM105, UP004, UP031, UP036

import os
import sys

MYPY = False
if MYPY:
    from collections.abc import Callable, Iterator
    from typing import Any

# The modules after whose import a framework is turned on. Those of PyTorch come just before it
# compiles or loads compiled code. Turning it on any earlier would import Inductor for nothing.
_TRIGGERS = {
    "torch": ("torch._inductor.codecache", "torch._inductor.compile_fx"),
    "jax": ("jax",),
    "triton": ("triton",),
}
# The same for a tool's cache folders. vLLM reads its variables late, so it is looked at twice.
_TOOLS = {
    "vllm": ("vllm", "vllm.compilation.decorators"),
    "sglang": ("sglang",),
    "flashinfer": ("flashinfer",),
    "deep_gemm": ("deep_gemm", "vllm.third_party.deep_gemm"),
}
_FOLDER = os.path.dirname(os.path.abspath(__file__))
_TOO_OLD = sys.version_info < (3, 9)


class _Finder(object):
    """Finds what the finders after it do, and notices when an awaited module has been run."""

    def __init__(self):
        # type: () -> None
        self.awaited = {}  # type: dict[str, tuple[str, str]]
        """For each module, the function of `_auto` to call, and its framework or tool."""

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if name not in self.awaited or not _is_being_imported(name):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                _after_import(spec, lambda: self._imported(name))
                return spec
        return None

    if sys.version_info < (3,):

        def find_module(self, name, path=None):
            # type: (str, Any) -> None
            if name in self.awaited and __import__("pkgutil").ImpImporter().find_module(name):
                self._call(name)

    def _imported(self, name):
        # type: (str) -> None
        if name not in self.awaited or name not in sys.modules:
            return
        packages = name.partition(".")[0], "artifactd"
        unfinished = [spec for spec in _running_modules() if spec.name.split(".")[0] in packages]
        if name.endswith(".codecache") and any(s.name == "torch._dynamo" for s in unfinished):
            return  # older releases import it with Dynamo, which every optimizer needs
        if unfinished:  # our own imports would find these modules half made
            _after_import(unfinished[-1], lambda: self._imported(name))
        else:
            self._call(name)

    def _call(self, name):
        # type: (str) -> None
        function, subject = self.awaited.pop(name, ("", ""))
        if _TOO_OLD:
            self.awaited.clear()
            _warn("compiled code is not shared: it needs Python 3.9 or later")
        elif function:
            try:
                if _FOLDER not in sys.path:  # the script has replaced it
                    sys.path.append(_FOLDER)
                getattr(__import__("artifactd._auto", fromlist=[function]), function)(subject, name)
            except Exception as error:
                self.awaited = {k: v for k, v in self.awaited.items() if v != (function, subject)}
                _warn("what %s compiles is not shared: %r" % (subject, error))


def _frames():
    # type: () -> Iterator[Any]
    frame = sys._getframe(1)  # type: Any
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_being_imported(name):
    # type: (str) -> bool
    """Tell an import from a call of `importlib.util.find_spec` or `importlib.reload`."""
    return any(
        frame.f_code.co_name == "_find_and_load_unlocked" and frame.f_locals.get("name") == name
        for frame in _frames()
    )


def _running_modules():
    # type: () -> list[Any]
    """Return the specs of the modules that this thread is importing, innermost first."""
    specs = [f.f_globals.get("__spec__") for f in _frames() if f.f_code.co_name == "<module>"]
    return [spec for spec in specs if getattr(spec, "_initializing", False)]


def _after_import(spec, then):
    # type: (Any, Callable[[], None]) -> None
    """Call a function when a module's import has ended.

    `importlib` then clears the spec's `_initializing`. Watching for that leaves the module its own
    loader, adds no frame to tracebacks, and happens when other threads no longer wait for it.
    """
    original = type(spec)

    def set_attribute(self, name, value):
        # type: (Any, str, Any) -> None
        if name != "_initializing" or value:
            object.__setattr__(self, name, value)
            return
        self.__class__ = original
        self._initializing = value
        parent, _, child = self.name.rpartition(".")
        if parent in sys.modules and self.name in sys.modules:  # as `importlib` is about to do
            setattr(sys.modules[parent], child, sys.modules[self.name])
        then()

    members = {"__setattr__": set_attribute, "__slots__": (), "__module__": original.__module__}
    spec.__class__ = type(original.__name__, (original,), members)


def _warn(message):
    # type: (str) -> None
    try:
        sys.stderr.write("artifactd: %s\n" % message)
    except Exception:  # it is closed, or None
        pass


def _install():
    # type: () -> None
    words = os.environ.get("ARTIFACT_ENABLE", "").replace(",", " ").lower().split()
    unknown = [word for word in words if word not in _TRIGGERS]
    if unknown:
        _warn("ARTIFACT_ENABLE takes torch, jax and triton, not %r" % ",".join(unknown))
    finder = _Finder()
    for framework in set(words).difference(unknown):
        modules = (framework,) if _TOO_OLD else _TRIGGERS[framework]
        finder.awaited.update(dict.fromkeys(modules, ("enable", framework)))
        if not _TOO_OLD:
            finder.awaited["artifactd." + framework] = "defer_to_script", framework
    if "torch" in words and not _TOO_OLD:
        finder.awaited["torch"] = "watch_registrations", "torch"
    if os.environ.get("ARTIFACT_WRAP_URL"):
        for tool, modules in _TOOLS.items():
            finder.awaited.update(dict.fromkeys(modules, ("share_folders", tool)))
    sys.meta_path.insert(0, finder)


_install()
