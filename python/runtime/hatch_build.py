"""Compiles the library, the programs and the extension module for the wheel."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

import numpy
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROGRAMS = ["artifactd", "artifactctl"]


class Hook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        repository = Path(self.root).parents[1]
        headers = Path(sysconfig.get_path("include"))
        require(version != "editable", "an installation that is not editable")
        require((repository / "go.mod").exists(), "artifactd's whole repository around this folder")
        require(shutil.which("go"), "Go 1.26 on PATH")
        require((headers / "Python.h").exists(), "Python's headers, such as Debian's python3-dev")

        self.folder = tempfile.TemporaryDirectory()
        out = Path(self.folder.name)
        release = self.metadata.version
        subprocess.run([repository / "deploy/build", release, out / "bin", out / "lib"], check=True)
        # fmt: off
        subprocess.run([
            *shlex.split(os.environ.get("CC") or "cc"), "-O2", "-Wall", "-shared", "-fPIC", "-s",
            "-fvisibility=hidden", *sorted(Path(self.root, "native").glob("*.c")),
            "-I", headers, "-I", numpy.get_include(), "-I", repository / "capi",
            "-L", out / "lib", "-lartifactd", "-pthread", "-Wl,-rpath,$ORIGIN/lib",
            "-o", out / "_native.abi3.so",
        ], check=True)
        # fmt: on

        files = {
            out / "_native.abi3.so": "_native.abi3.so",
            out / "lib/libartifactd.so": "lib/libartifactd.so",
            repository / "capi/artifactd.h": "include/artifactd.h",
        }
        if licenses := os.environ.get("ARTIFACT_LICENSES"):  # of what is linked in, from a release
            files[Path(licenses)] = "licenses"
        platform = sysconfig.get_platform().replace("-", "_")
        build_data.update(
            force_include={str(path): f"artifactd_runtime/{name}" for path, name in files.items()},
            shared_scripts={str(out / "bin" / name): name for name in PROGRAMS},
            pure_python=False,
            tag=f"cp39-abi3-{platform}",
        )

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()


def require(found: object, what: str) -> None:
    if not found:
        raise SystemExit(f"building artifactd-runtime needs {what}")
