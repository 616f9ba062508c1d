"""The description of the machine, which is part of every key."""

import importlib.util
import types

import torch

from artifactd import _gpu
from artifactd.torch import _build
from artifactd.torch._private import keys
from rig import need


def test_the_gpus_model_index_and_driver_each_change_the_description(monkeypatch):
    def describe(name="H100", index=0, driver="13000/580.1"):
        model = types.SimpleNamespace(name=name, major=9, minor=0, multi_processor_count=132)
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: model)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: index)
        monkeypatch.setattr(_gpu, "driver", lambda: driver)
        return _build.machine()

    assert describe() == describe()
    for change in ({"name": "H200"}, {"index": 1}, {"driver": "12080/570.1"}):
        assert describe(**change) != describe(), change


def test_what_changes_tritons_output_changes_the_state(monkeypatch, tmp_path):
    need(importlib.util.find_spec("triton"), "Triton")

    def describe(**variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, str(value))
            return str(_build.state())

    for name, content in {"first": "a", "copy": "a", "second": "b"}.items():
        (tmp_path / name).write_text(content)
    states = [
        describe(),
        describe(TRITON_F32_DEFAULT="ieee"),
        describe(PTXAS_OPTIONS="--fmad=false"),
        describe(TRITON_KERNEL_OVERRIDE=1),
        describe(TRITON_LIBDEVICE_PATH=tmp_path / "first"),
        describe(TRITON_PTXAS_PATH=tmp_path / "second"),
        describe(TRITON_PTXAS_PATH=tmp_path / "first"),
    ]
    assert len(set(states)) == len(states)
    assert describe(TRITON_PTXAS_PATH=tmp_path / "copy") == states[-1]
    assert describe(TRITON_CACHE_DIR=tmp_path, TRITON_PTXAS_PATH=torch.__file__) == states[0]


def test_what_a_tuner_resets_changes_the_key_of_a_graph_that_calls_it():
    need(importlib.util.find_spec("triton"), "Triton")
    import triton
    from torch._higher_order_ops import triton_kernel_wrap as wrap

    @triton.jit
    def kernel(total):
        pass

    def describe(**clean_up):
        tuner = triton.autotune([triton.Config({})], key=[], do_bench=min, **clean_up)(kernel)
        graph, index = torch.fx.Graph(), wrap.kernel_side_table.add_kernel(tuner)
        graph.call_function(wrap.triton_kernel_wrapper_mutation, kwargs={"kernel_idx": index})
        return str(keys.of_graph(torch.fx.GraphModule({}, graph), []))

    assert describe() == describe()
    assert (
        len({describe(), describe(reset_to_zero=["total"]), describe(restore_value=["total"])}) == 3
    )
