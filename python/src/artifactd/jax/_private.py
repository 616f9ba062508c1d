"""The calls into JAX's private API. They differ a little between its releases."""

from __future__ import annotations

import copy
import dataclasses
import io
from collections.abc import Mapping
from typing import Any

from jax._src import cache_key, compilation_cache, config, distributed
from jax._src.lib.mlir import ir

# Where the executable takes its callbacks when it is loaded. Elsewhere they are stored inside it.
_BINDS_CALLBACKS_ON_LOAD = ("cpu", "gpu")
_AUTOTUNE_FOLDER = "xla_gpu_per_fusion_autotune_cache_dir"


@dataclasses.dataclass(frozen=True)
class Compile:
    """A call of `compile_or_get_cached`, and the call of `_cache_read` that it makes."""

    arguments: Mapping[str, Any]
    read: Mapping[str, Any]
    folder_key: str

    @property
    def key(self) -> str:
        return str(self.read["cache_key"])

    def portable_key(self) -> str:
        """Return the key without the path of the user's folder, which older releases put in it."""
        options = self.read["compile_options"]
        excluded = "--" + _AUTOTUNE_FOLDER in cache_key.xla_flags_to_exclude_from_cache_key
        if excluded or not getattr(
            options.executable_build_options.debug_options, _AUTOTUNE_FOLDER, ""
        ):
            return self.key
        options = copy.deepcopy(options)
        setattr(options.executable_build_options.debug_options, _AUTOTUNE_FOLDER, "")
        module = self.arguments["computation"]
        devices = self.arguments.get("devices", self.arguments.get("executable_devices"))
        return str(compilation_cache.get_cache_key(module, devices, options, self.backend))

    @property
    def backend(self) -> Any:
        return self.read["backend"]

    @property
    def devices(self) -> list[Any]:
        listed = self.arguments.get("executable_devices")
        return list(self.arguments["devices"].flat if listed is None else listed)

    @property
    def name(self) -> str:
        symbol = self.arguments["computation"].operation.attributes["sym_name"]
        return str(ir.StringAttr(symbol).value).removeprefix("jit_")

    @property
    def is_small(self) -> bool:
        """Whether it has only a few operations, by the count that JAX makes for its log."""
        options = self.read["compile_options"].executable_build_options
        return not options.debug_options.xla_detailed_logging

    @property
    def wants_no_hit(self) -> bool:
        """Whether it is for devices that are not here, or JAX is to check its folder against it."""
        checks = getattr(config.config, "jax_compilation_cache_check_contents", False)
        return bool(checks) or not self.backend.local_device_count()

    def collaborators(self) -> list[int]:
        """List the processes that need each other to compile it, if there are several.

        XLA divides a GPU's autotuning among them, and with jax_share_binary_between_hosts they
        wait for the first one's result.
        """
        together = self.backend.platform == "gpu" or config.share_binary_between_hosts.value
        if not together or coordinator() is None:
            return []
        processes = sorted({device.process_index for device in self.devices})
        return processes if len(processes) > 1 and process() in processes else []

    def unkeyed_code(self, has_depends: bool) -> str:
        """Name the Python code that shapes the executable and that no key covers, if any."""
        rebinds = (
            "host_callbacks" in self.read and self.backend.platform in _BINDS_CALLBACKS_ON_LOAD
        )
        if self.arguments["host_callbacks"] and not rebinds:
            return "a host callback"
        module = io.BytesIO()
        self.arguments["computation"].operation.write_bytecode(file=module)
        content = module.getvalue()
        declared = has_depends and config.remove_custom_partitioning_ptr_from_cache_key.value
        if b"CustomSPMDPartitioning" in content and not declared:
            return "custom_partitioning"
        return "inspect_array_sharding" if b"InspectSharding" in content else ""

    def serialize(self, executable: Any) -> bytes:
        if hasattr(executable, "serialize"):
            return bytes(executable.serialize())
        return bytes(self.backend.serialize_executable(executable))

    def load(self, value: bytes) -> Any:
        """Load a value that `pack` has made."""
        serialized, read = unpack(value), self.read
        devices = [read["executable_devices"]] if "executable_devices" in read else []
        callbacks = [read["host_callbacks"]] if read.get("host_callbacks") else []
        options = read["compile_options"]
        return self.backend.deserialize_executable(serialized, *devices, options, *callbacks)

    def _folder(self) -> Any:
        """Return the user's persistent cache, if there is one and this process may write to it."""
        return compilation_cache._get_cache(self.backend) if process() == 0 else None

    def add_to_folder(self, value: bytes, seconds: float) -> None:
        """Write to the user's persistent cache what JAX would have, had it compiled."""
        slow = seconds >= config.persistent_cache_min_compile_time_secs.value
        large = len(value) >= config.persistent_cache_min_entry_size_bytes.value
        if slow and large and (folder := self._folder()) is not None:
            folder.put(self.folder_key, value)

    def remove_from_folder(self, unless: bytes | None) -> None:
        """Remove the user's copy, which JAX would never overwrite."""
        folder = self._folder()
        if folder is not None and folder.get(self.folder_key) not in (None, unless):
            (folder._path / f"{self.folder_key}-cache").unlink(missing_ok=True)


def pack(serialized: bytes, seconds: float) -> bytes:
    """Return an executable in the format of JAX's persistent cache."""
    content = compilation_cache.combine_executable_and_time(serialized, int(seconds))
    return bytes(compilation_cache.compress_executable(content))


def unpack(value: bytes) -> bytes:
    content = compilation_cache.decompress_executable(value)
    return bytes(compilation_cache.extract_executable_and_time(content)[0])


def executable_pickler() -> Any:
    from jax.experimental import serialize_executable

    return serialize_executable._JaxPjrtPickler


def compression() -> str:
    """Name what `pack` compresses with, which JAX's key covers."""
    modules = (getattr(compilation_cache, name, None) for name in ("zstd", "zstandard"))
    return "zstandard" if any(modules) else "zlib"


def is_cache_enabled() -> bool:
    return bool(config.enable_compilation_cache.value)


def process() -> int:
    return int(distributed.global_state.process_id)


def coordinator() -> Any:
    """Return the client of a multi-process job's key-value store, or None."""
    return distributed.global_state.client
