"""Drives a node with tritonclient. The arguments are its address, its token and an image of a 7."""

import asyncio
import itertools
import sys
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

address, token, image = sys.argv[1], sys.argv[2], np.load(sys.argv[3])
client = triton.InferenceServerClient(address, concurrency=4)


def auth() -> dict[str, str]:
    """Returns new headers each time, since the client adds to those that it is given."""
    return {"Authorization": f"Bearer {token}"}


def tensor(name: str, array: Any, binary: bool = True) -> Any:
    described = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return described.set_data_from_numpy(array, binary_data=binary)


def digit(result: Any) -> int:
    return int(result.as_numpy("probabilities").argmax())


def refused(status: int, text: str, call: Callable[[], object]) -> None:
    try:
        call()
    except InferenceServerException as error:
        assert error.status() == str(status) and text in error.message(), error
        assert "while decoding" not in error.message(), error
    else:
        raise AssertionError(f"no error that says {text}")


def check_metadata() -> None:
    assert client.is_server_live() and client.is_server_ready()
    assert client.get_server_metadata(headers=auth())["name"] == "artifactd"
    assert client.is_model_ready("digits", headers=auth())
    assert not client.is_model_ready("absent", headers=auth())
    metadata = client.get_model_metadata("digits", headers=auth())
    assert metadata["inputs"] == [{"name": "image", "datatype": "FP32", "shape": [-1, 1, 8, 8]}], (
        metadata
    )
    assert metadata["versions"]
    for version in metadata["versions"]:
        assert client.is_model_ready("digits", version, headers=auth())
        assert digit(client.infer("digits", [tensor("image", image)], version, headers=auth())) == 7


def check_encodings() -> None:
    for binary_in, binary_out, packing in itertools.product(
        (True, False), (True, False), (None, "gzip", "deflate")
    ):
        result = client.infer(
            "digits",
            [tensor("image", image, binary_in)],
            outputs=[triton.InferRequestedOutput("probabilities", binary_data=binary_out)],
            request_id="é 7",
            headers=auth(),
            request_compression_algorithm=packing,
            response_compression_algorithm=packing,
        )
        assert digit(result) == 7 and result.get_response()["id"] == "é 7"
        assert ("data" in result.get_output("probabilities")) != binary_out


def extremes() -> dict[str, Any]:
    """Returns an array of each dtype, in the order of the echoing model's inputs."""
    arrays = {"bool": np.array([[True, False, True], [False, False, True]])}
    for sign, bits in itertools.product(("", "u"), (8, 16, 32, 64)):
        name = f"{sign}int{bits}"
        limits = np.iinfo(name)
        arrays[name] = np.array([[limits.min, limits.max, limits.max - 2], [0, 1, 2]], name)
    for name in ("float16", "bfloat16", "float32", "float64"):
        arrays[name] = np.array(
            [[0.1, -0.0, ml_dtypes.finfo(name).max], [np.nan, np.inf, -np.inf]], name
        )
    return arrays


def check_datatypes() -> None:
    names = [
        output["name"]
        for output in client.get_model_metadata("team/echo", headers=auth())["outputs"]
    ]
    for binary, rows in itertools.product((True, False), (2, 0)):
        arrays = {name: array[:rows] for name, array in extremes().items()}
        # The client has no JSON form for bfloat16, so those requests are mixed.
        inputs = [
            tensor(name, array, binary or name == "bfloat16")
            for name, array in reversed(arrays.items())
        ]
        outputs = [
            triton.InferRequestedOutput(o, binary or i == "bfloat16")
            for o, i in zip(names, arrays, strict=True)
        ]
        result = client.infer("team/echo", inputs, outputs=outputs, headers=auth())
        for name, want in zip(names, arrays.values(), strict=True):
            got = result.as_numpy(name)
            assert (got.dtype, got.shape, got.tobytes()) == (
                want.dtype,
                want.shape,
                want.tobytes(),
            ), (got, want)


def check_errors() -> None:
    inputs = [tensor("image", image)]
    refused(401, "token", lambda: client.infer("digits", inputs))
    refused(404, "absent", lambda: client.infer("absent", inputs, headers=auth()))
    refused(404, "no version", lambda: client.get_model_metadata("digits", "2", headers=auth()))
    refused(
        400,
        "wrong dtype",
        lambda: client.infer("digits", [tensor("image", image.astype(float))], headers=auth()),
    )


def check_concurrency() -> None:
    batches = [[tensor("image", image.repeat(size, axis=0))] for size in range(1, 17)]
    pending = [client.async_infer("digits", batch, headers=auth()) for batch in batches]
    for size, request in enumerate(pending, 1):
        assert request.get_result().as_numpy("probabilities").argmax(axis=1).tolist() == [7] * size


async def check_asyncio() -> None:
    async with triton_aio.InferenceServerClient(address) as aio:
        assert digit(await aio.infer("digits", [tensor("image", image)], headers=auth())) == 7


check_metadata()
check_encodings()
check_datatypes()
check_errors()
check_concurrency()
asyncio.run(check_asyncio())
