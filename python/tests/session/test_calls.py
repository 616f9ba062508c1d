"""A session's calls. ONNX Runtime is the reference for its interface."""

import concurrent.futures
import queue
import threading
import types

import pytest

import artifactd
from sessions import (
    DIGITS,
    NOISE,
    SEVEN,
    X,
    added,
    adder,
    assert_same,
    ml_dtypes,
    model,
    np,
    onnx,
    onnxruntime,
)

PAIR = model("""
    pair (float[batch, 2] a, int64[?] b, bool c) => (float[batch, 2] twice, int64[?] less, bool no)
    { twice = Add(a, a)  less = Neg(b)  no = Not(c) }
""")
PAIR.producer_name, PAIR.domain, PAIR.model_version = "tests", "org.example", 7
PAIR.doc_string, PAIR.graph.doc_string = "Modèle", "Graph"
onnx.helper.set_model_props(PAIR, {"labels": "a\n\0b", "": "empty"})
FEED = {"a": np.ones((3, 2), np.float32), "b": np.arange(4), "c": np.array(True)}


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


def test_each_call_draws_new_random_numbers():
    session = artifactd.Session(NOISE.SerializeToString(), seed=0)
    first, second = session.run(None, {}), session.run(None, {})
    assert not np.array_equal(first, second)
    assert_same(artifactd.Session(NOISE.SerializeToString(), seed=1).run(None, {}), second)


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
