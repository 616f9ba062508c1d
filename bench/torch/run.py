"""Compare a new worker's start under a warm stock Redis cache and under `artifactctl wrap`.

    python bench/torch/run.py [--runs N] [--cache static|dynamic] [MODEL]...

MODEL is the name of a Hugging Face model, "llama" for a random two-layer one, or "encoder". A
decoder generates eight tokens. It needs Go, g++ and redis-server on the path, and torch, redis and
transformers in the interpreter. Every worker is a new process with empty cache and temporary
directories, and must give eager's result. The warm workers of `wrap` have no C++ compiler.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent

Clocks = dict[str, float]


@dataclasses.dataclass
class Mode:
    name: str
    variables: dict[str, str]
    wrap: list[str]


@contextlib.contextmanager
def serving(*command: str) -> Iterator[int]:
    """Run a server on a free port of the loopback, which stands for PORT in the command."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
    words = [word.replace("PORT", str(port)) for word in command]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            else:
                sys.exit(f"{command[0]} did not start")
            yield port
        finally:
            server.kill()


def own_cpu_seconds(pid: int) -> float:
    """Count a running process without its children."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def work(arguments: list[str], mode: Mode, *, has_compiler: bool) -> Clocks:
    with tempfile.TemporaryDirectory() as folder:
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("TORCH", "ARTIFACT"))}
        # With one compile thread, every compiler is a child whose time is counted.
        variables |= {"TMPDIR": folder, "TORCHINDUCTOR_COMPILE_THREADS": "1", **mode.variables}
        variables |= {"ARTIFACT_CACHE": folder + "/artifactd"}
        if not has_compiler:
            variables |= {"PATH": folder, "CXX": folder + "/no-such-compiler"}
        command = [*mode.wrap, sys.executable, str(HERE / "worker.py"), *arguments]
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as worker:
            assert worker.stdout is not None
            clocks: Clocks = json.loads(worker.stdout.readline() or "{}")
            clocks["wrap"] = own_cpu_seconds(worker.pid) if mode.wrap else 0
    if worker.returncode:
        sys.exit(f"{mode.name} failed")
    return clocks


def compare(arguments: list[str], runs: int, modes: list[Mode]) -> None:
    cold = [work(arguments, mode, has_compiler=True) for mode in modes]
    samples = {"redis, cold": cold[:1]}
    for _ in range(runs):
        for mode in modes:
            clocks = work(arguments, mode, has_compiler=not mode.wrap)
            traced = clocks["traces"] and "--precompile" in mode.wrap
            if clocks["misses"] or not clocks["hits"] or traced:
                sys.exit(f"{mode.name} was not warm: {clocks}")
            samples.setdefault(mode.name, []).append(clocks)
    # Every time starts where a plain `import torch` ends, so whatever wrap adds before is counted.
    start = statistics.median(clocks["imported"] for clocks in samples["redis"])
    rows = {
        name: [
            statistics.median(c["done"] + c["wrap"] - start for c in taken),
            statistics.median(c["done"] - c["loaded"] for c in taken),
            statistics.median(c["wall"] for c in taken),
        ]
        for name, taken in samples.items()
    }
    peer_total, peer_compile, _ = rows["redis"]
    print(f"\n{' '.join(arguments):24}{'from import torch':>20}{'from torch.compile':>20}")
    print(f"{'':24}" + f"{'CPU s':>10}{'of Redis':>10}" * 2 + f"{'wall s':>10}")
    for name, (total, compiling, wall) in rows.items():
        shares = f"{total:10.2f}{total / peer_total:10.3f}"
        shares += f"{compiling:10.2f}{compiling / peer_compile:10.3f}"
        print(f"{name:24}{shares}{wall:10.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--runs", type=int, default=3, help="warm workers of each kind")
    parser.add_argument("--cache", choices=["static", "dynamic"], default="static")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["go", "build", "-o", folder + "/", "../../cmd/..."], cwd=HERE, check=True)
        daemon, wrap = f"{folder}/artifactd", [f"{folder}/artifactctl", "wrap"]
        with (
            serving("redis-server", "--bind", "127.0.0.1", "--port", "PORT", "--save", "") as redis,
            serving(daemon, "--data", f"{folder}/data", "--listen", "127.0.0.1:PORT") as port,
        ):
            ours = {"ARTIFACT_SERVER": f"127.0.0.1:{port}"}
            stock = {
                "TORCHINDUCTOR_REDIS_URL": f"redis://127.0.0.1:{redis}",
                "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "1",
                "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": "1",
            }
            modes = [
                Mode("redis", stock, []),
                Mode("wrap", ours, [*wrap, "--"]),
                Mode("wrap --precompile", ours, [*wrap, "--precompile", "--"]),
            ]
            for model in options.models or ["llama", "distilbert/distilgpt2"]:
                compare([model, options.cache], options.runs, modes)


if __name__ == "__main__":
    main()
