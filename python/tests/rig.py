"""Real nodes and real workers for the tests."""

import contextlib
import fcntl
import http.client
import http.server
import importlib.util
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

import artifactd

PROGRAMS = Path(__file__).with_name("programs")


def need(found, what):
    """Skip a test that lacks something, except in CI."""
    if not found:
        message = f"{what} is not installed"
        if os.environ.get("CI") == "true":
            pytest.fail(message)
        pytest.skip(message, allow_module_level=True)


def free_address():
    """Reserve a loopback port until this process ends, by the lock files of the Go tests.

    It lies below the ports that the system hands out, so no other socket gets it meanwhile.
    """
    folder = Path(tempfile.gettempdir(), f"artifactd-test-ports-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    for port in random.sample(range(21000, 23000), 1000):
        lock = os.open(folder / str(port), os.O_CREAT | os.O_RDONLY, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            os.close(lock)
        else:
            return f"127.0.0.1:{port}"
    pytest.fail("no port is free")


def eventually(condition, seconds=120):
    give_up = time.monotonic() + seconds
    while True:
        with contextlib.suppress(artifactd.Error):
            if value := condition():
                return value
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.05)


def clean_environment():
    # Without its bytecode, every worker spends half of its import compiling PyTorch's source.
    dropped = ("ARTIFACT", "TORCH", "TRITON", "ATEN_", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(dropped)}


class Cluster:
    def __init__(self, binaries, folder, size=1, flags=(), token=""):
        self.binaries, self.token = binaries, token
        self.addresses = [free_address() for _ in range(size)]
        self.servers = ",".join(self.addresses)
        if size > 1:
            flags = [*flags, "--expect", str(size), "--join", self.servers]
        self.folder, self.flags, self.nodes = folder, flags, {}
        for address in self.addresses:
            self.start(address)
        self.client = artifactd.Client(self.servers, token, timeout=60)

    def __enter__(self):
        try:
            for address in self.addresses:
                self.wait_for(address)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.client.close()
        for address in self.addresses:
            self.kill(address)

    def start(self, address):
        name = f"n{self.addresses.index(address)}"
        own = ["--data", self.folder / name, "--id", name, "--listen", address]
        with (self.folder / f"{name}.log").open("a") as log:
            self.nodes[address] = subprocess.Popen(
                [self.binaries / "artifactd", *own, *self.flags],
                env=clean_environment() | ({"ARTIFACTD_TOKEN": self.token} if self.token else {}),
                stdout=log,
                stderr=log,
            )

    def wait_for(self, address):
        with artifactd.Client(address, self.token) as client:
            eventually(lambda: client.state("1" * 64))

    def stop(self, address):
        self.nodes[address].terminate()
        assert self.nodes[address].wait(120) == 0

    def leader(self):
        return self.addresses[int(eventually(lambda: self.client.status()["leader"])[1:])]

    def kill(self, address):
        self.nodes[address].kill()
        self.nodes[address].wait()

    def freeze(self, address):
        self.nodes[address].send_signal(signal.SIGSTOP)
        os.waitpid(self.nodes[address].pid, os.WUNTRACED)  # it may answer until it has stopped

    def ctl(self, *arguments):
        command = [self.binaries / "artifactctl", "--server", self.servers, *arguments]
        environment = clean_environment() | {"ARTIFACT_TOKEN": self.token}
        return subprocess.check_output(command, env=environment, text=True)


class Team:
    """The roles of the guide for teams, each as the variables of its jobs."""

    def __init__(self, cluster):
        def role(scope, *arguments):
            token = cluster.ctl("token", "create", *arguments).strip()
            return {"ARTIFACT_TOKEN": token, "ARTIFACT_SCOPE": scope}

        key, self.cluster = str(cluster.folder / "builder.key"), cluster
        trust = {"ARTIFACT_TRUSTED_KEYS": cluster.ctl("key", "create", key).strip()}
        self.unsigned = role("main", "builder", "--role", "write", "--scope", "main")
        """The builder's token without its keys."""
        self.builder = self.unsigned | trust | {"ARTIFACT_SIGN_KEY": key}
        self.server = role("main", "servers", "--read-scope", "main") | trust
        self.pr = role("pr,main", "pr", "--role", "write", "--scope", "pr", "--read-scope", "main")


@contextlib.contextmanager
def proxy(address, tamper):
    """Proxy a node. `tamper(request, status, body)` returns the status and body to send."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with contextlib.closing(http.client.HTTPConnection(address)) as upstream:
                upstream.request(self.command, self.path, body, dict(self.headers))
                answer = upstream.getresponse()
                status, content = tamper(self, answer.status, answer.read())
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Etag", answer.headers.get("Etag", ""))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_PUT = do_POST = do_DELETE = relay

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def corrupting(request, status, body):
    is_blob = request.command == "GET" and request.path.startswith(("/v1/blobs/", "/cache/"))
    return status, body[:-1] + bytes([body[-1] ^ 1]) if is_blob else body


class Worker:
    """A process that runs one of the programs, from a copy of its own."""

    def __init__(self, folder, program, arguments, environment, edited, prefix=()):
        self.folder = folder
        for source in PROGRAMS.glob("*.py"):
            text = source.read_text()
            if edited:  # "old  # edit: new" becomes "new"
                text = re.sub(r"(?m)^( *).*# edit: (.*)$", r"\1\2", text)
            (folder / source.name).write_text(text)
        with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
            command = [*prefix, sys.executable, folder / program, *arguments]
            self.process = subprocess.Popen(command, env=environment, stdout=out, stderr=err)

    def finish(self):
        """Return what each of the program's cases reported."""
        try:
            status = self.process.wait(900)
        finally:
            self.process.kill()
        self.warnings = (self.folder / "err").read_text()
        assert status == 0, self.warnings
        lines = (self.folder / "out").read_text().splitlines()
        return {case["name"]: case for case in (json.loads(x) for x in lines if x[:1] == "{")}


class Workers:
    def __init__(self, folders):
        self.folders = folders
        self.toolchain = folders.mktemp("toolchain")
        self.started = []

    def start(self, servers, program, *arguments, bare=False, edited=False, home=None, **variables):
        """Start a worker.

        A bare one has empty cache and temporary directories, another install prefix and no
        compiler. The others share Inductor's probes and precompiled header, which are slow to make.
        """
        folder = self.folders.mktemp("worker")
        paths = [Path(artifactd.__file__).parents[1]]
        environment = clean_environment() | {
            "ARTIFACT_SERVER": servers,
            "ARTIFACT_CACHE": str((home or folder) / "cache"),
            "TMPDIR": str(home or (folder if bare else self.toolchain)),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "OMP_NUM_THREADS": "1",
        }
        if bare:
            (folder / "prefix").symlink_to(
                Path(importlib.util.find_spec("torch").origin).parents[1]
            )
            paths.insert(0, folder / "prefix")
            environment |= {"PATH": str(folder), "CXX": str(folder / "no-such-compiler")}
        else:
            need(shutil.which(os.environ.get("CXX", "g++")), "a C++ compiler")
        environment |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), **variables}
        self.started.append(Worker(folder, program, arguments, environment, edited))
        return self.started[-1]

    def run(self, *arguments, **options):
        return self.start(*arguments, **options).finish()
