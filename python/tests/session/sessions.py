"""Small models, and the libraries without which these tests skip."""

import importlib.util
from pathlib import Path

from rig import need

for package in ["artifactd_runtime", "onnx", "onnxruntime"]:
    need(importlib.util.find_spec(package), package)

import ml_dtypes  # noqa: E402, F401
import numpy as np  # noqa: E402
import onnx  # noqa: E402
import onnxruntime  # noqa: E402, F401

ROOT = Path(__file__).parents[3]
DIGITS = ROOT / "examples/digits/digits.onnx"
SEVEN = {"image": np.load(ROOT / "examples/digits/seven.npy")}
X = {"x": np.array([1, 2], np.float32)}


def model(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')


NOISE = model("g () => (float[8] y) { y = RandomUniform<shape = [8]>() }")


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


def assert_same(ours, theirs):
    assert type(ours) is list
    for got, want in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
