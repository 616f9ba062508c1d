"""Workers that need no PyTorch and no C++ compiler, for the tests of JAX and Triton."""

import os
from pathlib import Path

import artifactd
from rig import Worker, clean_environment


class Jobs:
    """Starts each worker in a folder of its own, with empty caches."""

    def __init__(self, folders, program):
        self.folders, self.program, self.started = folders, program, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.started:
            worker.process.kill()
            worker.process.wait()

    def start(self, servers, *arguments, edited=False, prefix=(), **variables):
        folder = self.folders.mktemp("worker")
        # The inherited path may hold another release of the compiler.
        paths = [str(Path(artifactd.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
        inherited = {k: v for k, v in clean_environment().items() if not k.startswith("JAX_")}
        own = {
            "ARTIFACT_SERVER": servers,
            "ARTIFACT_CACHE": folder / "cache",
            "TRITON_CACHE_DIR": folder / "triton",
            "TORCHINDUCTOR_CACHE_DIR": folder / "inductor",
            "JAX_PLATFORMS": "cpu",
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        }
        environment = inherited | {name: str(value) for name, value in (own | variables).items()}
        self.started.append(Worker(folder, self.program, arguments, environment, edited, prefix))
        return self.started[-1]

    def run(self, *arguments, **options):
        return self.start(*arguments, **options).finish()


def counting(requests):
    """Return a `tamper` for `rig.proxy` that lists the requests."""

    def note(request, status, body):
        requests.append(f"{request.command} {request.path}")
        return status, body

    return note
