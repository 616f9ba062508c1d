"""A model in this process, with the interface of ONNX Runtime's InferenceSession."""

from __future__ import annotations

import errno
import functools
import json
import os
import threading
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from artifactd._tensors import NodeArg, as_arrays
from artifactd._transport import Error, InputError, MissError, RefusedError, UnavailableError

try:
    from artifactd_runtime import _native
except ModuleNotFoundError as missing:
    raise ImportError(
        "artifactd.Session needs the package artifactd-runtime: install its wheel, "
        "or run `pip install ./python/runtime` in artifactd's repository"
    ) from missing

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

T = TypeVar("T")

_PROVIDER = "CPUExecutionProvider"
_OVERRIDABLE = "overridable_initializers"  # a key of the library's metadata
_ERROR_SEVERITY = 3  # ONNX Runtime's log level that hides warnings
_ERRORS: dict[str, type[Exception]] = {
    "failed": Error,
    "internal": Error,
    "invalid_input": InputError,
    "miss": MissError,
    "out_of_memory": MemoryError,
    "unavailable": UnavailableError,
}


class ModelMetadata(types.SimpleNamespace):
    """What a model's file says about itself."""

    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]


class State:
    """The outputs that one sequence of calls carries over as inputs. See `Session.new_state`.

    Attributes:
        pairs: The output that feeds each of those inputs, by name.
    """

    def __init__(self, session: _native.Session, pairs: Mapping[str, str], capacity: int) -> None:
        names = tuple(name.encode() for pair in pairs.items() for name in pair)
        self._session, self._arguments = session, (names, capacity)
        self.reset()

    def reset(self) -> None:
        """Start a new sequence, of the model that the session runs now."""
        self._native, (_, inputs, outputs) = _call(self._session.new_state, *self._arguments)
        self.pairs = {name: outputs[i][0] for i, (name, *_) in enumerate(inputs)}
        declared = _call(self._session.describe)[2]
        self._returned = [name for name, *_ in declared if name not in self.pairs.values()]

    def read(self) -> dict[str, NDArray[Any]]:
        """Copy each tensor, by its input's name. Before the first call there are none."""
        return _call(_native.read_state, self._native)

    def _check_outputs(self, names: Sequence[str]) -> None:
        """Refuse an unknown output before the call, which would move the state on."""
        for name in names:
            if name not in self._returned:
                raise InputError(
                    f"a call with a state has no output {name!r}; it gives {self._returned}"
                )

    def __reduce__(self) -> str:
        raise TypeError("a State cannot be pickled or copied; feed its read() to a new one")


class Session:
    """Runs a model in this process, with code from the store. It compiles only if nobody has.

    It follows invalidations, and a name that is pointed at another model. Threads may share it,
    and it keeps working after a fork.

    Args:
        path_or_bytes: A model file, a name or a prefix of a hash in the store, or a file's content.
        sess_options: ONNX Runtime's `SessionOptions`. Its `intra_op_num_threads` and
            `log_severity_level` are the defaults of `threads` and `quiet`.
        providers: Every model runs on the CPU, so any other provider gives a warning.
        provider_options: Ignored.
        threads: How many threads compute a call. The default is one for each CPU.
        server: The cluster, as `URL[,URL]`, or "" for the embedded store. Default: ARTIFACT_SERVER.
        token: For a cluster that asks for one. Default: ARTIFACT_TOKEN.
        scope: `OWN[,SHARED...]`: publish to the first, look in each. Default: ARTIFACT_SCOPE.
        run_only: Never compile. A call that no entry accepts raises `MissError`.
        ca: The PEM file of the cluster's certificate authority. Default: ARTIFACT_CA.
        data: The embedded store's folder. Default: ARTIFACT_DATA.
        cache: The folder of this machine's cache. Default: ARTIFACT_CACHE.
        cache_size: The size to which that is trimmed. Default: ARTIFACT_CACHE_SIZE.
        sign_key: The file of a key that signs what a miss publishes. Default: ARTIFACT_SIGN_KEY.
        trusted_keys: What none of these public keys signed misses. Default: ARTIFACT_TRUSTED_KEYS.
        allow_stale: If the cluster is unreachable, use the entries that this machine last saw.
        revision: Use the names and entries of this revision, and follow no change.
        recompile_limit: Interpret a miss once the model has this many entries from misses.
        seed: Of random operators in the first call. Each later call adds 1. Default: random.
        quiet: Print no warnings on standard error.
        disabled_optimizers: Ignored.
        enable_fallback: Ignored.
        read_config_from_model: Ignored.

    Raises:
        RefusedError: The store has no such model or refuses the token, or an option is invalid.
        UnavailableError: The cluster cannot be reached.
        Error: The file is not a model that artifactd supports.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        threads: int | None = None,
        server: str | None = None,
        token: str | None = None,
        scope: str | None = None,
        run_only: bool = False,
        ca: str | os.PathLike[str] | None = None,
        data: str | os.PathLike[str] | None = None,
        cache: str | os.PathLike[str] | None = None,
        cache_size: int | str | None = None,
        sign_key: str | os.PathLike[str] | None = None,
        trusted_keys: str | Sequence[str] | None = None,
        allow_stale: bool = False,
        revision: int | None = None,
        recompile_limit: int | None = None,
        seed: int | None = None,
        quiet: bool | None = None,
        disabled_optimizers: object = None,
        enable_fallback: object = None,
        read_config_from_model: object = None,
    ) -> None:
        _warn_of_other_providers(providers)
        if threads is None:
            threads = getattr(sess_options, "intra_op_num_threads", 0)
        if quiet is None:
            quiet = getattr(sess_options, "log_severity_level", 0) >= _ERROR_SEVERITY
        if not (trusted_keys is None or isinstance(trusted_keys, str)):
            trusted_keys = ",".join(trusted_keys)
        options = _encode_options(
            threads=threads,
            server=server,
            token=token,
            scope=scope,
            run_only=bool(run_only),
            ca=ca,
            data=data,
            cache=cache,
            cache_size=cache_size,
            sign_key=sign_key,
            trusted_keys=trusted_keys,
            allow_stale=bool(allow_stale),
            revision=revision,
            recompile_limit=recompile_limit,
            seed=seed,
            quiet=bool(quiet),
        )
        self._model_path: str | None = None  # wrappers read it from ONNX Runtime's session
        if isinstance(path_or_bytes, (bytes, bytearray, memoryview)):
            code = bytes(path_or_bytes)
        else:
            self._model_path, code = os.fspath(path_or_bytes), _encode_code(path_or_bytes)
        self._sess_options = sess_options or types.SimpleNamespace(intra_op_num_threads=threads)
        self._metadata: tuple[str, bytes] | None = None
        self._native = _call(_native.open, code, self._model_path is None, options)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: Any = None,
        *,
        state: State | None = None,
    ) -> list[NDArray[Any]]:
        """Compute the named outputs, or with None all of them, as new arrays.

        A contiguous array is read in place, and must not change during the call. Its dtype must
        be the model's; lists and numbers are converted. Other threads run meanwhile, and Ctrl-C
        stops the call. Of `run_options`, only `terminate` is read, before the call starts.

        A `state` supplies its inputs, unless `input_feed` has them, and keeps its outputs, which
        are not returned. A call that fails leaves it as it was.

        Raises:
            InputError: An input is missing or unknown or has the wrong dtype or shape, or an
                output is unknown.
            MissError: The session is run-only, and no entry accepts the inputs.
        """
        if run_options is not None and getattr(run_options, "terminate", False):
            raise Error("run_options.terminate is set")
        if isinstance(output_names, str):
            raise TypeError(f"output_names is a list of names or None, such as [{output_names!r}]")
        kept = None
        if state is not None:
            state._check_outputs(output_names or ())
            kept = state._native
        try:
            outputs = self._native.run(output_names or None, input_feed, kept)
            if outputs is None:
                declared = self.get_inputs()
                if isinstance(input_feed, Mapping) and len(input_feed) > len(declared):
                    declared += self.get_overridable_initializers()
                arrays = as_arrays(input_feed, declared)
                outputs = self._native.run(output_names or None, arrays, kept)
                assert outputs is not None
        except _native.Error as error:
            raise _translate(error) from None
        return outputs

    def new_state(self, pairs: Mapping[str, str] | None = None, *, capacity: int = 0) -> State:
        """Start a sequence of calls in which some outputs are the next call's inputs.

        A decoder's cache stays in place, so a call writes only its new keys and values.

        Args:
            pairs: The output that feeds each such input, by name. By default each input
                "past..." gets the output "present...", as exporters name a decoder's.
            capacity: How many positions a cache can reach without being moved to more memory.

        Raises:
            RefusedError: The model lacks a name in `pairs`, or has no inputs with default names.
        """
        return State(self._native, pairs or {}, capacity)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        callback: Callable[[list[NDArray[Any]], T, str], object],
        user_data: T,
        run_options: Any = None,
    ) -> None:
        """Run on a new thread, which then calls `callback(outputs, user_data, error)`.

        `error` is a message, or "" if the call succeeded.
        """
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error) or repr(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work, name="artifactd.Session.run_async").start()

    @property
    def code(self) -> str:
        """The hash of the model that a call would run now."""
        return _call(self._native.describe)[0]

    @property
    def source(self) -> str | None:
        """What served the latest call: "precompiled", "cached", "compiled" or "interpreted"."""
        return self._native.source()

    def get_inputs(self) -> list[NodeArg]:
        """Return the model's inputs, each with `name`, `type` and `shape`."""
        return [NodeArg(*param) for param in _call(self._native.describe)[1]]

    def get_outputs(self) -> list[NodeArg]:
        """Return the model's outputs, each with `name`, `type` and `shape`."""
        return [NodeArg(*param) for param in _call(self._native.describe)[2]]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Return the inputs that have defaults. For a name, this downloads the model's file."""
        return [
            NodeArg(p["name"], p["dtype"], [(a["size"], a["name"]) for a in p["axes"] or ()])
            for p in self._read_metadata().get(_OVERRIDABLE, ())
        ]

    def get_modelmeta(self) -> ModelMetadata:
        """Return the model's metadata. For a name, the first call downloads the model's file."""
        metadata = self._read_metadata()
        metadata.pop(_OVERRIDABLE, None)
        return ModelMetadata(**metadata)

    def _read_metadata(self) -> Any:
        code = self.code
        if self._metadata is None or self._metadata[0] != code:
            self._metadata = code, _call(self._native.metadata)
        return json.loads(self._metadata[1])

    def get_providers(self) -> list[str]:
        """Return ONNX Runtime's name for the CPU, from which wrappers choose a device."""
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """Return that provider's options, of which there are none."""
        return {_PROVIDER: {}}

    def set_providers(
        self,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Warn of any provider but the CPU, and change nothing."""
        _warn_of_other_providers(providers)

    def get_session_options(self) -> Any:
        """Return the `sess_options` that were given, or else only `intra_op_num_threads`."""
        return self._sess_options

    def disable_fallback(self) -> None:
        """Do nothing: there is no other provider to fall back on."""

    def enable_fallback(self) -> None:
        """Do nothing: there is no other provider to fall back on."""

    @functools.cached_property
    def _sess(self) -> Any:
        """Stand in for the native session that `onnxruntime.IOBinding(session)` insists on.

        Optimum makes such a binding for every model, and does not use it on a CPU.
        """
        try:
            import onnxruntime.datasets
        except ImportError as error:
            raise AttributeError("_sess") from error
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        example = onnxruntime.datasets.get_example("sigmoid.onnx")
        return onnxruntime.InferenceSession(example, options, [_PROVIDER])._sess

    def close(self) -> None:
        """Free the session now, or when the calls under way have ended. Outputs stay valid."""
        self._native.close()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        model = "bytes" if self._model_path is None else repr(self._model_path)
        return f"<artifactd.Session of {model}>"

    def __reduce__(self) -> str:
        raise TypeError("a Session cannot be pickled or copied; make one in each process, or fork")


def _call(function: Callable[..., T], *arguments: object) -> T:
    try:
        return function(*arguments)
    except _native.Error as error:
        raise _translate(error) from None


def _translate(error: _native.Error) -> Exception:
    reason, message = error.args
    return _ERRORS[reason](message) if reason in _ERRORS else RefusedError(message, reason=reason)


def _encode_code(code: str | os.PathLike[str]) -> bytes:
    """Encode a CODE. A path object is a file, whatever names the store has."""
    if isinstance(code, str):
        return os.fsencode(code)
    if not os.path.exists(code):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(code))
    return os.path.join(b".", os.fsencode(code))


def _encode_options(**options: object) -> tuple[bytes, ...]:
    """List the keys and values of the options that are set, as artifactd_open takes them."""
    return tuple(
        os.fsencode(word if isinstance(word, os.PathLike) else str(word))
        for key, value in options.items()
        if value is not None
        for word in (key, value)
    )


def _warn_of_other_providers(
    providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None,
) -> None:
    names = [p if isinstance(p, str) else p[0] for p in providers or ()]
    if others := [name for name in names if name != _PROVIDER]:
        warnings.warn(f"artifactd runs on the CPU, and ignores {', '.join(others)}", stacklevel=3)


_call(_native.init)
