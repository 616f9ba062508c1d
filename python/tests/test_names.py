"""Entries are named after the user's model or function."""

import functools
import sys

import pytest
import torch

from artifactd.torch._names import describe_inputs, name_of


def own_name():
    frame = sys._getframe(1)
    return name_of(frame.f_code, frame.f_locals, frame.f_globals["__name__"])


def on_methods(function):
    @functools.wraps(function)
    def wrapper(self, *args, **kwargs):
        return own_name() or function(self, *args, **kwargs)

    return wrapper


def on_anything(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return own_name() or function(*args, **kwargs)

    return wrapper


class Llama(torch.nn.Module):
    @on_methods
    @on_anything
    def forward(self):
        pass

    @on_anything
    def encode(self):
        pass

    def decode(self):
        return own_name()


@on_anything
def step():
    pass


def train(model):
    return own_name()


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (Llama().forward, "Llama.forward"),
        (Llama().encode, "Llama.encode"),
        (Llama().decode, "Llama.decode"),
        (on_anything(Llama().forward), "Llama.forward"),
        (step, "step"),
        (lambda: train(Llama()), "train"),
    ],
)
def test_a_frame_is_not_named_after_a_wrapper(call, name):
    assert call() == f"torch/{__name__}.{name}"


def test_inputs_are_found_in_args_and_kwargs():
    values = {"args": (1, torch.ones(2, 3)), "kwargs": {"ids": torch.arange(4)}, "flag": True}
    assert describe_inputs(values) == "args[1]=float32[2,3] ids=int64[4]"
