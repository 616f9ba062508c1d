"""Compare a new JAX worker under `artifactctl wrap` with one whose local cache is warm.

    python bench/jax/run.py [--runs N] [--bin DIR]

The interpreter needs JAX and must not have this repository's package. Every worker is a new process
that runs train.py, timed from start to exit. One under `wrap` has an empty home and cache, and uses
a node on the loopback. The local cache holds every executable, however quickly it was compiled.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import json
import os
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PEER = "warm local cache"


@contextlib.contextmanager
def node(binaries: Path, data: Path) -> Iterator[str]:
    """Run a node on a free port of the loopback, and yield its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    command = [str(binaries / "artifactd"), "--data", str(data), "--listen", address]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), direct.open(f"http://{address}/readyz"):
                    break
                time.sleep(0.05)
            else:
                sys.exit("artifactd did not start")
            yield f"http://{address}"
        finally:
            server.kill()


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def work(wrapper: list[str], variables: dict[str, str]) -> dict[str, Any]:
    dropped = ("JAX_", "XLA_", "ARTIFACT", "XDG_", "PYTHON")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    with tempfile.TemporaryDirectory() as home:
        environment = inherited | {"HOME": home, "TMPDIR": home} | variables
        command = [*wrapper, sys.executable, str(HERE / "train.py")]
        cpu, wall = cpu_seconds(), time.perf_counter()
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        times = {"wall": time.perf_counter() - wall, "cpu": cpu_seconds() - cpu}
    if done.returncode:
        sys.exit(done.stderr)
    figures: dict[str, Any] = json.loads(done.stdout)
    return figures | times


def compare(binaries: Path, folder: Path, server: str, runs: int) -> None:
    local = {
        "JAX_COMPILATION_CACHE_DIR": str(folder / "local"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
    }
    wrap, remote = [str(binaries / "artifactctl"), "wrap", "--"], {"ARTIFACT_SERVER": server}
    cold = work([], local)
    samples = {"cold": [cold], "cold, wrap": [work(wrap, remote)]}
    modes = [(PEER, list[str](), local), ("second worker, wrap", wrap, remote)]
    for _ in range(runs):
        for mode, wrapper, variables in modes:
            figures = work(wrapper, variables)
            if figures["compiled"] or figures["losses"] != cold["losses"]:
                sys.exit(f"{mode}: it compiled, or its losses differ: {figures}")
            samples.setdefault(mode, []).append(figures)
        modes.reverse()
    peer = statistics.median(figures["wall"] for figures in samples[PEER])
    print(f"{cold['executables']} executables; medians of {runs} warm runs")
    print(f"{'':22}{'compiled':>9}{'CPU s':>8}{'wall s':>8}{'of local':>10}")
    for mode, taken in samples.items():
        cpu, wall = (statistics.median(f[clock] for f in taken) for clock in ("cpu", "wall"))
        print(f"{mode:22}{taken[0]['compiled']:9}{cpu:8.2f}{wall:8.2f}{wall / peer:10.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=9, help="warm workers of each kind")
    parser.add_argument("--bin", type=Path, help="a folder with both programs; else Go builds them")
    options = parser.parse_args()
    if importlib.util.find_spec("artifactd"):
        sys.exit("use an interpreter that does not have the artifactd package")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.bin is None:
            build = ["go", "build", "-o", f"{folder}/", "./cmd/..."]
            subprocess.run(build, cwd=HERE.parents[1], check=True)
        binaries = (options.bin or folder).resolve()
        with node(binaries, folder / "data") as server:
            compare(binaries, folder, server, options.runs)


if __name__ == "__main__":
    main()
