"""A session in its process: forks, signals, threads and memory."""

import concurrent.futures
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import artifactd
from rig import PROGRAMS, clean_environment, eventually
from sessions import DIGITS, NOISE, adder, np, onnx


def job(*arguments, **variables):
    """Start a scenario of programs/session_job.py in a new process, outside the checkout."""
    inherited = {name: value for name, value in os.environ.items() if "ARTIFACT" in name}
    return subprocess.Popen(
        [sys.executable, PROGRAMS / "session_job.py", *arguments],
        env=clean_environment() | inherited | variables,
        cwd="/",
        stdout=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        output, _ = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0
    return output.split()


def test_a_very_large_output_takes_the_memory_only_of_one_that_was_freed(tmp_path):
    session, x = artifactd.Session(adder(tmp_path, 1)), np.zeros(9 << 20, np.float32)
    (held,), (freed,) = session.run(None, {"x": x}), session.run(None, {"x": x + 1})
    address = freed.ctypes.data
    del freed
    in_the_way = np.ones(len(x), np.float32)  # which malloc would give the same address
    (reused,) = session.run(None, {"x": x[:-5] + 2})
    assert reused.ctypes.data == address
    assert [(y.min(), y.max()) for y in (held, in_the_way, reused)] == [(1, 1), (1, 1), (3, 3)]


def test_a_child_does_not_repeat_random_numbers(tmp_path):
    onnx.save(NOISE, tmp_path / "noise.onnx")
    assert finish(job("fork_random", tmp_path / "noise.onnx")) == ["done"]


@pytest.fixture
def probe(ctl, tmp_path):
    """Loads the bundle programs/probe, and returns its name."""
    folder = shutil.copytree(PROGRAMS / "probe", tmp_path / "probe")
    subprocess.run(["cc", "-fPIC", "-c", "kernels.c"], cwd=folder, check=True)
    ctl("load", folder)
    return "probe"


def test_an_input_is_read_in_place_without_the_gil(probe):
    session, flags = artifactd.Session(probe), np.zeros(2, np.int32)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        call = pool.submit(session.run, None, {"flags": flags})
        eventually(lambda: flags[0] == 1)
        session.close()  # which must leave the call alone
        flags[1] = 1
        assert call.result()[0] == flags.ctypes.data


@pytest.mark.parametrize("during", ["kernels", "compile"])
def test_ctrl_c_stops_a_call(during, probe, tmp_path):
    if during == "kernels":
        process = job("interrupt_kernels", probe)
    else:
        slow = tmp_path / "cc"
        started = tmp_path / "started"
        slow.write_text(
            f'#!/bin/sh\ncase "$*" in *" -o "*) >{started}; exec sleep 200; esac\ncc "$@"'
        )
        slow.chmod(0o755)
        process = job("interrupt_compile", adder(tmp_path, 3), CC=str(slow))
        eventually(started.exists)
        process.send_signal(signal.SIGINT)
    assert finish(process) == ["interrupted", "usable"]


def test_a_handler_that_raises_nothing_lets_the_call_finish(probe):
    assert finish(job("handle_interrupt", probe)) == ["handled", "finished"]


@pytest.mark.parametrize("opened", ["before", "after"])
def test_it_works_after_a_fork(opened, either_store, binaries, ctl, tmp_path):
    ctl("load", adder(tmp_path, 1), "--name", "m", "--shape", "n=2")
    process = job("fork", opened, adder(tmp_path, 2), binaries / "artifactctl", adder(tmp_path, 4))
    assert finish(process) == ["grandchild", "child", "parent"]


def test_forks_among_busy_threads_neither_hang_nor_lock_the_store(tmp_path):
    assert finish(job("fork_while_busy", adder(tmp_path, 1), adder(tmp_path, 2))) == ["done"]


@pytest.fixture
def held_cc(tmp_path):
    """Variables for a C compiler that makes the file "started", and waits for the file "go"."""
    script = tmp_path / "cc"
    script.write_text(f"""#!/bin/sh
case "$*" in *" -o "*)
    echo $$ >{tmp_path}/pid; mv {tmp_path}/pid {tmp_path}/started
    for _ in $(seq 3000); do [ -e {tmp_path}/go ] || sleep 0.02; done
esac
exec cc "$@"
""")
    script.chmod(0o755)
    yield {"CC": str(script), "ARTIFACT_CACHE": str(tmp_path / "cache")}
    (tmp_path / "go").touch()


@pytest.mark.parametrize("event", ["fork", "daemonize", "ignored_interrupt"])
def test_a_compile_outlasts(event, held_cc, tmp_path):
    process = job("during_compile", event, adder(tmp_path, 3), tmp_path, **held_cc)
    assert finish(process) == ["compiled"]


def test_ctrl_c_of_artifactctl_leaves_no_compiler(binaries, held_cc, tmp_path):
    command = [binaries / "artifactctl", "load", adder(tmp_path, 3), "--shape", "n=2"]
    with subprocess.Popen(command, env=os.environ | held_cc, start_new_session=True) as process:
        eventually((tmp_path / "started").exists)
        os.killpg(process.pid, signal.SIGINT)
    assert not Path("/proc", (tmp_path / "started").read_text().strip()).exists()


def test_children_inherit_no_lock_and_no_pipe(tmp_path):
    process = job("fork_descriptors", adder(tmp_path, 1), ARTIFACT_CACHE=str(tmp_path / "cache"))
    assert finish(process) == ["done"]


def test_a_process_that_ignores_its_children_is_told_why_it_interprets(tmp_path, capfd):
    process = job("ignore_children", adder(tmp_path, 1), ARTIFACT_CACHE=str(tmp_path / "cache"))
    assert finish(process) == ["interpreted"]
    warning = capfd.readouterr().err
    assert "ignores SIGCHLD" in warning
    assert "no C compiler" not in warning


def test_a_child_says_why_it_cannot_use_the_async_runtime(probe):
    assert finish(job("fork_async", probe)) == ["refused"]


def test_the_process_is_left_as_it_was():
    assert finish(job("side_effects")) == ["unchanged"]


def test_only_the_use_of_session_starts_threads():
    script = """import os, signal, sys, artifactd
assert len(os.listdir("/proc/self/task")) == 1 and "numpy" not in sys.modules
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
artifactd.Session(sys.argv[1]).get_inputs()
os.kill(os.getpid(), signal.SIGTERM)
signal.sigwait([signal.SIGTERM])"""
    subprocess.run([sys.executable, "-c", script, DIGITS], check=True, cwd="/")


def test_without_the_runtime_it_says_what_to_install():
    script = """import sys; sys.modules["artifactd_runtime"] = None
from artifactd import *
import artifactd
artifactd.Session"""
    failed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ImportError: artifactd.Session needs the package artifactd-runtime" in failed.stderr
