"""The description of the machine, which is part of every key."""

import types

import torch

from artifactd import _gpu
from artifactd.torch import _build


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
