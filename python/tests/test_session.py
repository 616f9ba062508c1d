"""artifactd.Session as pip installs it. ONNX Runtime is the reference for its interface."""

import concurrent.futures
import importlib.util
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
import types
from pathlib import Path

import pytest

import artifactd
from rig import PROGRAMS, clean_environment, eventually, need

for package in ["artifactd_runtime", "onnx", "onnxruntime"]:
    need(importlib.util.find_spec(package), package)

import ml_dtypes  # noqa: E402
import numpy as np  # noqa: E402
import onnx  # noqa: E402
import onnxruntime  # noqa: E402

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples/digits/digits.onnx"
SEVEN = {"image": np.load(ROOT / "examples/digits/seven.npy")}
X = {"x": np.array([1, 2], np.float32)}


@pytest.fixture(scope="session")
def binaries():
    """The wheel's own programs."""
    return Path(sys.executable).parent


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def own_store(own_cache, shared_cache, monkeypatch, tmp_path):
    """Each test has a new store, but they share a cache, which saves compiling kernels again."""
    monkeypatch.setenv("ARTIFACT_CACHE", str(shared_cache))
    monkeypatch.setenv("ARTIFACT_DATA", str(tmp_path / "store"))
    monkeypatch.delenv("ARTIFACT_SERVER", raising=False)


@pytest.fixture
def ctl(binaries):
    return lambda *words: subprocess.check_output([binaries / "artifactctl", *words], text=True)


@pytest.fixture(params=["embedded", "cluster"])
def either_store(request, monkeypatch):
    if request.param == "cluster":
        monkeypatch.setenv("ARTIFACT_SERVER", request.getfixturevalue("cluster").servers)


def model(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')


def adder(folder, amount):
    path = folder / f"add{amount}.onnx"
    graph = f"add (float[n] x) => (float[n] y) <float k = {{{amount}}}> {{ y = Add(x, k) }}"
    onnx.save(model(graph), path)
    return path


def added(session):
    return session.run(None, X)[0][0] - 1


def raises(session, kind):
    try:
        added(session)
    except kind:
        return True
    return False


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


PAIR = model("""
    pair (float[batch, 2] a, int64[?] b, bool c) => (float[batch, 2] twice, int64[?] less, bool no)
    { twice = Add(a, a)  less = Neg(b)  no = Not(c) }
""")
PAIR.producer_name, PAIR.domain, PAIR.model_version = "tests", "org.example", 7
PAIR.doc_string, PAIR.graph.doc_string = "Modèle", "Graph"
onnx.helper.set_model_props(PAIR, {"labels": "a\n\0b", "": "empty"})
FEED = {"a": np.ones((3, 2), np.float32), "b": np.arange(4), "c": np.array(True)}


def assert_same(ours, theirs):
    assert type(ours) is list
    for got, want in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_it_answers_as_onnx_runtime_does():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    arguments = PAIR.SerializeToString(), options, ["CPUExecutionProvider"]
    ours, theirs = artifactd.Session(*arguments), onnxruntime.InferenceSession(*arguments)
    for method in ["get_inputs", "get_outputs", "get_overridable_initializers", "get_providers"]:
        assert [*map(str, getattr(ours, method)())] == [*map(str, getattr(theirs, method)())]
    assert ours.get_provider_options() == theirs.get_provider_options()
    assert ours.get_session_options().intra_op_num_threads == 1
    onnxruntime.IOBinding(ours)  # as Optimum does
    metadata = theirs.get_modelmeta()
    fields = [name for name in dir(metadata) if not name.startswith("_")]
    assert vars(ours.get_modelmeta()) == {name: getattr(metadata, name) for name in fields}

    for names in [None, [], ["no"], ("less", "twice"), ["less", "less"]]:
        assert_same(ours.run(names, FEED), theirs.run(names, FEED))
    values = np.arange(6, dtype=np.float32)
    for change in [
        {"a": values.reshape(2, 3).T},
        {"a": np.frombuffer(b"\0" + values.tobytes(), np.float32, offset=1).reshape(3, 2)},
        {"a": [[1, 2.5]] * 3, "b": [1, 2, 3, 4]},
        {"a": onnxruntime.OrtValue.ortvalue_from_numpy(values.reshape(3, 2))},
        {"b": np.arange(4, dtype=np.longlong)},
        {"b": np.arange(0)},
    ]:
        feed = dict(reversed((FEED | change).items()))
        assert_same(ours.run(output_names=None, input_feed=feed), theirs.run(None, feed))
    swapped = types.MappingProxyType(FEED | {"a": FEED["a"].astype(">f4"), "c": True})
    assert_same(ours.run(None, swapped), theirs.run(None, FEED))

    answers = queue.Queue()
    ours.run_async(None, FEED, lambda *answer: answers.put(answer), "mine")
    outputs, *rest = answers.get(timeout=60)
    assert_same(outputs, theirs.run(None, FEED))
    assert rest == ["mine", ""]
    with pytest.warns(UserWarning, match="ignores CUDAExecutionProvider"):
        artifactd.Session(DIGITS, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])


@pytest.mark.parametrize("compiler", ["cc", "/no/compiler"])
def test_every_dtype_passes_through(compiler, monkeypatch, tmp_path, capfd):
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("ARTIFACT_CACHE", str(tmp_path))
    names = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float double".split()
    dtypes = {name: np.float32 if name == "float" else np.dtype(name) for name in names}
    dtypes["bfloat16"] = ml_dtypes.bfloat16
    inputs, outputs = (", ".join(f"{t}[3] {side}_{t}" for t in dtypes) for side in "xy")
    nodes = " ".join(f"y_{t} = Identity(x_{t})" for t in dtypes)
    session = artifactd.Session(
        model(f"g ({inputs}) => ({outputs}) {{{nodes}}}").SerializeToString()
    )
    assert [arg.type for arg in session.get_outputs()] == [f"tensor({t})" for t in dtypes]
    feed = {f"x_{t}": np.array([0, 1, 100]).astype(dtype) for t, dtype in dtypes.items()}
    for _ in range(2):
        results = session.run(None, feed)
        assert_same(results, feed.values())
    assert not any(map(np.shares_memory, results, feed.values()))
    interpreted = compiler != "cc"
    assert session.source == ("interpreted" if interpreted else "cached")
    assert capfd.readouterr().err.count("artifactd: interpreted, which is slow") == interpreted


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": np.ones((3, 2))}, r'"a" has the wrong dtype: expected float32.*, got float64'),
        ({"a": np.ones(3, "f4")}, r'"a" has the wrong shape: expected float32\[batch x 2\]'),
        ({"a": np.ones((2, 3)).T}, '"a" must be an array of float32: got float64'),
        ({"a": np.array(["x"])}, '"a" must be an array of float32: got <U1'),
        ({"a": None}, '"a" must be an array of float32: got NoneType'),
        ({"a": [[1], [1, 2]]}, '"a" must be an array of float32'),
        ({"b": [1.5]}, '"b" must be an array of int64: some of its numbers do not fit'),
        ({"z": np.ones(1)}, r'no input "z"; the model takes a float32\[batch x 2\], b int64\[\?\]'),
        ({"z": "text"}, 'no input "z"'),
        ({"b": ...}, 'input "b" is missing; the model takes a float32'),
    ],
)  # fmt: skip
def test_an_error_names_the_input_and_what_was_expected(change, message):
    session = artifactd.Session(PAIR.SerializeToString())
    feed = {name: value for name, value in (FEED | change).items() if value is not ...}
    with pytest.raises(artifactd.InputError, match=message):
        session.run(None, feed)


def test_other_mistakes_say_what_is_wrong(tmp_path):
    session = artifactd.Session(DIGITS)
    with pytest.raises(ValueError, match=r"no output 'y'; it gives \['probabilities'\]"):
        session.run(["y"], SEVEN)
    with pytest.raises(TypeError, match="list of names"):
        session.run("probabilities", SEVEN)
    with pytest.raises(TypeError, match=r"must map \['image'\] to arrays"):
        session.run(None, [SEVEN["image"]])
    with pytest.raises(artifactd.Error, match="terminate"):
        session.run(None, SEVEN, types.SimpleNamespace(terminate=True))
    with pytest.raises(artifactd.MissError, match="run-only"):
        artifactd.Session(adder(tmp_path, 1), run_only=True).run(None, X)

    for code, options, kind, message in [
        ("nothing", {}, artifactd.RefusedError, "nothing"),
        ("nothing.onnx", {}, artifactd.RefusedError, "there is no file nothing.onnx"),
        (tmp_path / "nothing", {}, FileNotFoundError, "nothing"),
        ("a\0b", {}, ValueError, "null"),
        (b"", {}, artifactd.Error, "empty"),
        (DIGITS.read_bytes()[:999], {}, artifactd.Error, "truncated"),
        (DIGITS, {"server": "junk://"}, artifactd.RefusedError, "not a URL"),
        (DIGITS, {"threads": -1}, artifactd.RefusedError, "threads is a whole number"),
    ]:
        with pytest.raises(kind, match=message):
            artifactd.Session(code, **options)


def test_a_worker_needs_only_a_name_and_a_token(start, monkeypatch, tmp_path):
    cluster = start(token="a-token-of-enough-length")
    cluster.ctl("load", DIGITS, "--shape", "batch=1", "--cache", os.environ["ARTIFACT_CACHE"])
    monkeypatch.setenv("CC", "/no/compiler")
    options = {"server": cluster.servers, "cache": tmp_path, "run_only": True}
    with pytest.raises(artifactd.RefusedError) as refused:
        artifactd.Session("digits", **options)
    assert refused.value.reason == "unauthorized"
    session = artifactd.Session("digits", token=cluster.token, **options)
    want = onnxruntime.InferenceSession(DIGITS).run(None, SEVEN)
    np.testing.assert_allclose(session.run(None, SEVEN), want, atol=1e-6)
    assert session.source == "precompiled"
    assert session.get_modelmeta().producer_name == "pytorch"
    cluster.kill(cluster.addresses[0])
    np.testing.assert_allclose(session.run(None, SEVEN), want, atol=1e-6)
    with pytest.raises(artifactd.UnavailableError, match=cluster.servers):
        artifactd.Session("digits", token=cluster.token, **options)


def test_it_catches_up_after_an_outage_and_stops_at_a_revoked_token(start, tmp_path):
    cluster = start(token="a-token-of-enough-length")
    for amount in [2, 1]:
        cluster.ctl("load", adder(tmp_path, amount), "--name", "m", "--shape", "n=2")
    token = cluster.ctl("token", "create", "worker", "--role", "read")
    session = artifactd.Session("m", server=cluster.servers, token=token)
    assert added(session) == 1
    cluster.kill(cluster.addresses[0])
    cluster.start(cluster.addresses[0])
    cluster.wait_for(cluster.addresses[0])
    cluster.ctl("rollback", "m")
    eventually(lambda: added(session) == 2)
    cluster.ctl("token", "revoke", "worker")
    eventually(lambda: raises(session, artifactd.RefusedError))


def test_a_file_its_bytes_and_its_hash_share_one_compile():
    first = artifactd.Session(str(DIGITS))
    assert first.source is None
    first.run(None, SEVEN)
    assert first.source == "compiled"
    for code in [DIGITS, bytearray(DIGITS.read_bytes()), first.code[:12]]:
        session = artifactd.Session(code, run_only=True)
        assert session.run(None, SEVEN)[0].argmax() == 7
        assert (session.source, session.code) == ("cached", first.code)


def test_it_outlasts_its_file_and_its_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = adder(tmp_path, 1)
    session = artifactd.Session(path.name, data="relative")
    monkeypatch.chdir("/")
    adder(tmp_path, 2).replace(path)
    assert added(session) == 1
    path.unlink()
    assert session.run(None, {"x": [0, 0, 0]})[0].tolist() == [1, 1, 1]
    assert session.source == "compiled"
    assert session.get_modelmeta().graph_name == "add"


def test_it_follows_a_name_and_invalidations(either_store, ctl, tmp_path):
    loaded = ctl("load", adder(tmp_path, 1), "--name", "m", "--shape", "n=2", "--json")
    session = artifactd.Session("m", run_only=True)
    pinned = artifactd.Session("m", revision=json.loads(loaded)["revision"])
    assert added(session) == 1
    ctl("load", adder(tmp_path, 2), "--name", "m", "--shape", "n=2")
    eventually(lambda: added(session) == 2)
    ctl("load", DIGITS, "--name", "m", "--shape", "batch=1")
    eventually(lambda: session.get_inputs()[0].name == "image")
    assert session.run(None, SEVEN)[0].argmax() == 7
    ctl("rollback", "m")
    eventually(lambda: added(session) == 2)

    ctl("invalidate", session.code)
    eventually(lambda: raises(session, artifactd.MissError))
    assert added(pinned) == 1
    ctl("rm", "m")
    eventually(lambda: raises(session, artifactd.RefusedError))
    ctl("load", adder(tmp_path, 1), "--name", "m", "--shape", "n=2")
    assert added(session) == 1


def test_a_pull_request_starts_warm_and_a_server_runs_only_what_was_signed(team, ctl, tmp_path):
    def options(role):
        named = {name.removeprefix("ARTIFACT_").lower(): value for name, value in role.items()}
        return named | {"server": team.cluster.servers}

    def load(role, amount):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options(role).items()]
        ctl("load", adder(tmp_path, amount), "--name", "m", "--shape", "n=2", *flags)

    def session(role, code="m", **more):
        return artifactd.Session(code, **options(role), **{"run_only": True} | more)

    load(team.builder, 1)
    server, pr = session(team.server), session(team.pr)
    assert (added(server), added(pr)) == (1, 1)
    load(team.pr, 2)
    eventually(lambda: added(pr) == 2)
    assert added(server) == added(session(team.server)) == 1

    path = adder(tmp_path, 3)
    for writer, misses in [(team.pr, True), (team.unsigned, True), (team.builder, False)]:
        assert added(session(writer, path, run_only=False)) == 3
        assert raises(session(team.server, path), artifactd.MissError) == misses


def test_threads_share_it_and_outputs_outlive_it(tmp_path):
    with artifactd.Session(adder(tmp_path, 1), threads=2) as session:
        inputs = [np.full(1 + i % 3, i, np.float32) for i in range(2000)]
        old = threading.stack_size(64 << 10)  # too small for kernels, which must run elsewhere
        try:
            with concurrent.futures.ThreadPoolExecutor(8) as pool:
                outputs = list(pool.map(lambda x: session.run(None, {"x": x})[0], inputs))
        finally:
            threading.stack_size(old)
    with pytest.raises(artifactd.Error, match="closed"):
        added(session)
    assert_same(outputs, [x + 1 for x in inputs])
    outputs[0] += 1


NOISE = model("g () => (float[8] y) { y = RandomUniform<shape = [8]>() }")


def test_a_very_large_output_takes_the_memory_only_of_one_that_was_freed(tmp_path):
    session, x = artifactd.Session(adder(tmp_path, 1)), np.zeros(9 << 20, np.float32)
    (held,), (freed,) = session.run(None, {"x": x}), session.run(None, {"x": x + 1})
    address = freed.ctypes.data
    del freed
    in_the_way = np.ones(len(x), np.float32)  # which malloc would give the same address
    (reused,) = session.run(None, {"x": x[:-5] + 2})
    assert reused.ctypes.data == address
    assert [(y.min(), y.max()) for y in (held, in_the_way, reused)] == [(1, 1), (1, 1), (3, 3)]


def test_each_call_draws_new_random_numbers():
    session = artifactd.Session(NOISE.SerializeToString(), seed=0)
    first, second = session.run(None, {}), session.run(None, {})
    assert not np.array_equal(first, second)
    assert_same(artifactd.Session(NOISE.SerializeToString(), seed=1).run(None, {}), second)


def test_a_child_does_not_repeat_random_numbers(tmp_path):
    onnx.save(NOISE, tmp_path / "noise.onnx")
    assert finish(job("fork_random", tmp_path / "noise.onnx")) == ["done"]


@pytest.mark.parametrize(
    ("dtype", "exact", "refused"),
    [
        ("uint64", [2**63 + 1, 1], [[2**63 + 1, -1], [-1.0], [2.0**64]]),
        ("int64", [2**53 + 1, 1.0], [[2**63, 1], [2**53 + 1, 0.5], [float("nan")]]),
    ],
)
def test_integers_in_a_list_are_exact_or_refused(dtype, exact, refused):
    graph = f"g ({dtype}[n] x) => ({dtype}[n] y) {{ y = Identity(x) }}"
    session = artifactd.Session(model(graph).SerializeToString())
    assert session.run(None, {"x": exact})[0].tolist() == exact
    for numbers in refused:
        with pytest.raises(artifactd.InputError, match="do not fit"):
            session.run(None, {"x": numbers})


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


def test_a_c_program_builds_against_the_wheel(team, tmp_path):
    flags = subprocess.check_output([sys.executable, "-m", "artifactd_runtime"], text=True).split()
    example = ROOT / "examples/c-api/digits.c"
    subprocess.run(["cc", example, *flags, "-o", tmp_path / "digits"], check=True)

    def run(**variables):
        command = [tmp_path / "digits", DIGITS]
        return subprocess.check_output(command, env=os.environ | variables, text=True, cwd="/")

    assert "a 7" in run()
    roles = [team.unsigned, team.server, team.builder, team.server, team.pr]
    outputs = [run(ARTIFACT_SERVER=team.cluster.servers, **role) for role in roles]
    assert [output.split()[-1] for output in outputs] == 3 * ["(compiled)"] + 2 * ["(cached)"]


DECODER = model("""
    decoder (float[batch, new, 2] x, int64[1] row, float[batch, past, 2] past_0)
        => (float[batch, total, 2] present_0, float[batch, 1, 2] picked)
    { present_0 = Concat<axis = 1>(past_0, x)  picked = Gather<axis = 1>(present_0, row) }
""")


def test_a_state_keeps_each_sequence_of_a_loaded_decoder(ctl, tmp_path):
    onnx.save(DECODER, tmp_path / "decoder.onnx")
    ctl("load", tmp_path / "decoder.onnx", "--shape", "past=0..999")
    session = artifactd.Session("decoder", run_only=True)
    first, second = session.new_state(), session.new_state({"past_0": "present_0"}, capacity=4)
    assert first.pairs == {"past_0": "present_0"} and first.read() == {}
    tokens = np.arange(2 * 400 * 2, dtype=np.float32).reshape(2, 400, 2)

    def step(state, x, row, names=None, **past):
        return session.run(names, {"x": x, "row": [row], **past}, state=state)

    for start, end in [(0, 3), (3, 4), (4, 399), (399, 400)]:
        assert_same(step(first, tokens[:, start:end], 2), [tokens[:, 2:3]])
        assert_same(step(second, -tokens[:1, start:end], -1), [-tokens[:1, end - 1 : end]])
        with pytest.raises(artifactd.Error, match="out of range"):
            step(first, tokens[:, :5], 900)
        with pytest.raises(artifactd.InputError, match="no output 'present_0'"):
            step(first, tokens[:, :5], 0, ["present_0"])
        with pytest.raises(artifactd.MissError, match=r"float32\[1x5x2\]"):  # another batch
            step(first, tokens[:1, :5], 0)
    assert_same([first.read()["past_0"]], [tokens])

    # Feeding a state's tensors forks a sequence, or takes it back.
    step(second, tokens[:, :1], 0, past_0=first.read()["past_0"][:, :7])
    assert_same([second.read()["past_0"]], [tokens[:, [0, 1, 2, 3, 4, 5, 6, 0]]])
    first.reset()
    assert_same(step(first, tokens[:1, 9:10], 0), [tokens[:1, 9:10]])
    session.close()
    assert_same([first.read()["past_0"]], [tokens[:1, 9:10]])


def test_an_input_with_a_default_may_be_left_out_or_passed():
    graph = "g (float[n] x, float[n] w) => (float[n] y) <float[2] w = {1, 2}> { y = Mul(x, w) }"
    content = model(graph).SerializeToString()
    sessions = artifactd.Session(content), onnxruntime.InferenceSession(content)
    ours, theirs = (
        [(p.name, p.type, p.shape) for p in s.get_overridable_initializers()] for s in sessions
    )
    assert ours == theirs != []
    for feed in X, {"x": np.float32([3, 4, 5]), "w": np.float32([5, 6, 7])}:
        np.testing.assert_array_equal(*(s.run(None, feed) for s in sessions))
    assert sessions[0].run(None, X | {"w": [3, 4]})[0].tolist() == [3, 8]
