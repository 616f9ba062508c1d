"""The stored form of a compiler's result: an entry, and the blobs that it names."""

from __future__ import annotations

import dataclasses
import json
import platform
import sys
from collections.abc import Callable, Mapping, Sequence

from artifactd._client import Document, sha256

ENTRY_FORMAT = 1
MAX_NAME = 255
# An entry depends on the name that is this and its function's name.
BUILT_FOR = "built-for:"
_PROGRAM_FORMAT = 1
_GUARD_VERSION = 1
_KERNEL_ABI = 1


@dataclasses.dataclass(frozen=True)
class Artifact:
    """What an entry holds."""

    payload: bytes
    files: Mapping[str, bytes] = dataclasses.field(default_factory=dict)
    seconds: float = 0.0
    """The time that it took to compile, without `setup_seconds`."""
    notes: Document = dataclasses.field(default_factory=dict)
    """Metadata that the backend reads before it unpickles the payload."""
    setup_seconds: float = 0.0
    """The time for work that a process does only once, such as probing its C++ compiler."""
    digest: str = dataclasses.field(default="", compare=False)
    """Of the blob that it was read from."""
    run: str = ""
    """The run of `artifactctl wrap` that compiled it, if any."""


def digest_of(*parts: object) -> str:
    """Hash values that JSON can hold."""
    return sha256(json.dumps(parts, sort_keys=True).encode())


def shorten(text: str, limit: int = MAX_NAME) -> str:
    """Make any text into one printable line of at most `limit` bytes."""
    line = text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
    return line.encode()[:limit].decode(errors="ignore")


def host_target(features: Sequence[str] = ()) -> Document:
    machine = platform.machine()
    arch = {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)
    target: Document = {"os": sys.platform, "arch": arch, "abi": _KERNEL_ABI}
    return target | {"features": sorted(features)} if features else target


def encode(artifact: Artifact, guards: Mapping[str, str]) -> tuple[Document, list[bytes]]:
    """Return the fields of an entry that hold an artifact and its guards, and their blobs."""
    names, seconds = sorted(artifact.files), round(artifact.seconds, 3)
    header: Document = {"format": _PROGRAM_FORMAT, "files": names, "seconds": seconds}
    header |= {"notes": artifact.notes} if artifact.notes else {}
    header |= {"setup": round(artifact.setup_seconds, 3)} if artifact.setup_seconds else {}
    header |= {"run": artifact.run} if artifact.run else {}
    program = json.dumps(header).encode() + b"\n" + artifact.payload
    files = [artifact.files[name] for name in names]
    # Named texts are written as a guard manager, which the cluster checks and `show` can print.
    tests = [
        {"at": f'global["{name}"]', "equals": {"string": text}}
        for name, text in sorted(guards.items())
    ]
    fields = {
        "format": ENTRY_FORMAT,
        "guards": {"version": _GUARD_VERSION, "guards": tests},
        "program": _blob_of(program),
        "libraries": [_blob_of(file) for file in files],
        "compile_seconds": seconds,
    }
    return fields, [program, *files]


def decode(entry: Document, read_blob: Callable[[str], bytes]) -> Artifact:
    """Return the artifact that an entry holds."""
    digest, *libraries = digests_of(entry)
    line, _, payload = read_blob(digest).partition(b"\n")
    header = json.loads(line)
    if header["format"] != _PROGRAM_FORMAT or len(header["files"]) != len(libraries):
        raise ValueError(f"its format {header['format']} is unknown")
    files = {name: read_blob(libraries[i]) for i, name in enumerate(header["files"])}
    seconds, setup = float(header["seconds"]), float(header.get("setup", 0))
    notes, run = header.get("notes", {}), header.get("run", "")
    return Artifact(payload, files, seconds, notes, setup, digest, run)


def digests_of(entry: Document) -> list[str]:
    """List an entry's blobs, the program first."""
    return [blob["digest"] for blob in (entry["program"], *entry.get("libraries", ()))]


def guards_of(entry: Document) -> dict[str, str]:
    """Return the guards that an entry was published with."""
    tests = entry["guards"]["guards"]
    return {test["at"].split('"')[1]: test["equals"]["string"] for test in tests}


def _blob_of(data: bytes) -> Document:
    return {"digest": sha256(data), "size": len(data)}
