"""When `artifactctl wrap` and ARTIFACT_ENABLE turn the real PyTorch on."""

import importlib.util
import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from rig import clean_environment, need

SCRIPT = """
import sys, torch
def show():
    print(getattr(sys.modules.get("artifactd.torch"), "_sharing", None) is not None)
torch.optim.SGD([torch.ones(1)]).step()
show()
{}
show()
print(sys.modules["artifactd.torch"]._sharing.cache is not None)
"""


def check(command, statement, **variables):
    need(importlib.util.find_spec("torch"), "PyTorch")
    environment = clean_environment() | variables
    environment.pop("PYTHONPATH", None)
    command = [*command, sys.executable, "-c", SCRIPT.format(statement)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["False", "True", "True"], done.stderr
    assert "artifactd: what" not in done.stderr


@pytest.mark.essential
def test_wrap_waits_until_the_job_compiles(binaries, tmp_path):
    wrap = [binaries / "artifactctl", "--data", tmp_path / "data", "--cache", tmp_path, "wrap"]
    check(wrap, "torch.compile(lambda x: x)")


KERNEL = """
import torch
library = torch.library.Library("early", "DEF")
library.define("flip(Tensor x) -> Tensor")
library.impl("flip", torch.t)
from artifactd import _torch_registrations
assert _torch_registrations.find("early::flip", "CompositeImplicitAutograd") is torch.t
"""


@pytest.mark.essential
def test_wrap_sees_kernels_that_are_registered_before_the_first_compile(binaries, tmp_path):
    need(importlib.util.find_spec("torch"), "PyTorch")
    wrap = [binaries / "artifactctl", "--data", tmp_path / "data", "--cache", tmp_path, "wrap"]
    subprocess.run([*wrap, sys.executable, "-c", KERNEL], env=clean_environment(), check=True)


JOB = "import torch; torch.compile(lambda x: x.sin() + 1)(torch.ones(64))"


@pytest.mark.essential
def test_a_machine_that_is_warm_saves_no_time_and_still_works_without_wrap(binaries, tmp_path):
    need(importlib.util.find_spec("torch"), "PyTorch")
    environment = clean_environment() | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}

    def run(*wrap):
        command = [*wrap, sys.executable, "-c", JOB]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stderr

    store = "--data", tmp_path / "data", "--cache", tmp_path / "cache"
    wrap = binaries / "artifactctl", *store, "--json", "wrap"
    run(*wrap)
    again = json.loads(run(*wrap).splitlines()[-1])
    assert again["hits"] > 0
    assert (again["misses"], again["seconds_saved"]) == (0, 0)
    run()


def test_an_installed_package_starts_from_its_variable(cluster):
    installed = Path(sysconfig.get_path("purelib"))
    need((installed / "artifactd").exists(), "The package")
    assert not (installed / "sitecustomize.py").exists()
    check(
        [],
        "import torch._inductor.codecache",
        ARTIFACT_ENABLE="torch",
        ARTIFACT_SERVER=cluster.servers,
    )
