"""What a user's script may do. Products of matrices need no C++, and so compile quickly."""

import abc
import collections
import contextlib
import dataclasses
import enum
import os
import sys

import torch
from torch import nn
from torch.testing._internal.distributed.fake_pg import FakeStore

import artifactd.torch

artifactd.torch.enable(precompile=sys.argv[1] == "precompile", timeout=60)

import library
from harness import X, case, main

torch.manual_seed(0)
MODEL = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))


# Ordinary code


def predict(x):
    return MODEL(x)


@case
def global_module(compile):
    with torch.no_grad():
        return compile(predict)(X)


@case
def training(compile):
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Tanh())
    step, optimizer = compile(model), torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        step(X).sum().backward()
        optimizer.step()
    return model[0].weight


@case
def graph_breaks(compile):
    weight = X.T.contiguous()

    def broken(x):
        y = x @ weight
        with torch.no_grad():
            print(end="")
            y = y @ y
        print(end="")
        return y @ weight

    return compile(broken)(X)


@case
def break_in_a_loop(compile):
    def layer(x):
        return x @ X

    def layers(x):
        for _ in range(2):
            x = layer(x)
            print(end="")
        return x

    return compile(layers)(X + 1)


@torch.compiler.disable
def call(function):
    return function()


@case
def function_made_before_a_break(compile):
    return compile(lambda x: call(lambda: x @ X) @ x)(X + 1)


@case
def dynamic_shapes(compile):
    gram = compile(lambda x, n: (x.T @ x, n + x.shape[0]))
    return [gram(torch.randn(rows, 4), rows) for rows in (3, 5, 7)]


class Side(enum.Enum):
    LEFT, RIGHT = 1, 2


@dataclasses.dataclass
class Options:
    side: Side
    calls: list


Pair = collections.namedtuple("Pair", "first second")


@case
def python_objects(compile):
    def multiply(pair, options):
        options.calls.append(len(options.calls))
        a, b = pair if options.side is Side.LEFT else reversed(pair)
        return {"result": Pair(a @ b, b @ a), "options": Options(Side.RIGHT, [])}

    options = Options(Side.LEFT, [])
    answer = compile(multiply)(Pair(X, X + 1), options)
    assert answer["options"] == Options(Side.RIGHT, [])
    return answer["result"].first, options.calls


@case
def same_name_in_two_modules(compile):
    other = {"__name__": "other"}
    exec("\n" * (library.twin.__code__.co_firstlineno - 1) + "def twin(x): return x.T @ x", other)
    return compile(library.twin)(X), compile(other["twin"])(X)


@case
def address_of_a_module(compile):
    layer = nn.Identity()
    products = compile(lambda x: {id(layer): x @ x})(X)
    return products[id(layer)]


# Code that an edit changes


def once(x):
    return x @ X


def twice(x):
    return x @ X @ X


step = once  # edit: step = twice


@case
def rebound_function(compile):
    return compile(lambda x: step(x))(X + 1)


@case
def edited_function(compile):
    def own(x):
        return x.T @ x.T  # edit: return x.T @ x

    return compile(own)(X)


@case
def edited_library(compile):
    return compile(lambda x: library.square(x))(X)


@case
def edited_constant(compile):
    return compile(lambda x: x @ x if library.POWER == 2 else x @ x @ x)(X)


@case
def new_module_attribute(compile):
    return compile(lambda x: x @ x @ x if hasattr(library, "EXTRA") else x @ x)(X)


@case
def shadowed_builtin(compile):
    return compile(lambda x: library.larger(x))(X)


def with_default(x, cube=False):  # edit: def with_default(x, cube=True):
    return x @ x @ x if cube else x @ x


@case
def edited_default(compile):
    return compile(lambda x: with_default(x))(X)


class Base(nn.Module):
    def forward(self, x):
        return self.apply_to(x)

    def apply_to(self, x):
        return x @ x


class Derived(Base):
    pass  # edit: def apply_to(self, x): return x @ x @ x


@case
def new_override(compile):
    return compile(Derived())(X)


@case
def patched_torch_class(compile):
    layer, original = nn.Identity(), nn.Identity.forward
    # edit: nn.Identity.forward = lambda self, x: x @ x
    try:
        return compile(lambda x: layer(x) @ x)(X)
    finally:
        nn.Identity.forward = original


def patch(x, alpha):
    return x @ x  # edit: return x @ x @ x


@contextlib.contextmanager
def patched(name, replacement):
    original = getattr(torch, name)
    setattr(torch, name, replacement)
    try:
        yield
    finally:
        setattr(torch, name, original)


@case
def patch_that_only_torch_calls(compile):
    with patched("celu", patch):
        return compile(lambda x: nn.functional.celu(x))(X)


@case
def helper_of_a_patch(compile):
    @torch.no_grad()
    def selu(x):
        return patch(x, 0)

    with patched("selu", selu):
        return compile(lambda x: nn.functional.selu(x))(X)


@case
def patch_by_another_of_torchs(compile):
    with patched("selu", torch.t):  # edit: with patched("selu", torch.detach):
        return compile(lambda x: nn.functional.selu(x) @ x)(X)


@dataclasses.dataclass
class Power:
    cubes: bool

    def __call__(self, x):
        return x @ x @ x if self.cubes else x @ x


@case
def patch_by_an_object(compile):
    with patched("selu", Power(False)):  # edit: with patched("selu", Power(True)):
        return compile(lambda x: x @ nn.functional.selu(x))(X)


class Plain:
    pass


class Slotted:
    __slots__ = ("extra",)


def optional(x, holder):
    try:
        return x @ x @ x if holder.extra else x
    except AttributeError:
        return x @ x


def gains_an_attribute(compile, holder):
    # edit: holder.extra = True
    torch.compiler.reset()
    return compile(optional)(X, holder)


@case
def new_attribute(compile):
    return gains_an_attribute(compile, Plain())


@case
def new_slot(compile):
    return gains_an_attribute(compile, Slotted())


@case
def new_attribute_of_a_function(compile):
    def marked():
        pass

    # edit: marked.extra = True
    return compile(lambda x: x @ x @ x if hasattr(marked, "extra") else x @ x)(X)


@case
def new_attribute_of_a_module(compile):
    return gains_an_attribute(compile, library)


class Abstract(abc.ABC):  # noqa: B024
    pass


@case
def registered_class(compile):
    plain = Plain()
    # edit: Abstract.register(Plain)
    return compile(lambda x: x @ x @ x if isinstance(plain, Abstract) else x @ x)(X)


STRICT = False  # edit: STRICT = True


class Judge(type):
    def __instancecheck__(cls, instance):
        return STRICT


class Judged(metaclass=Judge):
    pass


@case
def global_of_a_class_hook(compile):
    plain = Plain()
    return compile(lambda x: x @ x @ x if isinstance(plain, Judged) else x @ x)(X)


@case
def newly_set_variable(compile):
    # edit: os.environ["NEWLY_SET"] = "1"
    return compile(lambda x: x @ x @ x if os.getenv("NEWLY_SET") else x @ x)(X)


class Sizes:
    LAYERS = [4, 4]  # noqa: RUF012  # edit: LAYERS = [4, 4, 4]


@case
def list_in_a_class(compile):
    return compile(lambda x: x @ x @ x if len(Sizes.LAYERS) > 2 else x @ x)(X)


@case
def view_of_a_tensor(compile):
    x = X.clone()  # edit: x = X.clone().view(4, 4)
    return compile(lambda x: x @ x if x._base is None else x @ x @ x)(x)


@case
def missing_global(compile):
    def guess(x):
        try:
            return x @ x @ EXTRA
        except NameError:
            return x @ x

    # edit: globals()["EXTRA"] = X
    return compile(guess)(X)


@case
def listed_names(compile):
    # edit: library.listed = True
    return compile(lambda x: x @ x @ x if "listed" in dir(library) else x @ x)(X)


LOUD = True  # edit: LOUD = False


@case
def cause_of_a_skip(compile):
    def layers(x):
        for _ in range(2):
            x = x @ x
            if LOUD:
                print(end="")
        return x, LOUD

    return compile(layers)(X)


@case
def new_hook(compile):
    inner = Base()
    # edit: inner.register_forward_hook(lambda module, inputs, y: y @ inputs[0])
    return compile(lambda x: inner(x))(X)


UNSET, OTHER = object(), object()


@case
def sentinel(compile):
    option = UNSET  # edit: option = OTHER
    return compile(lambda x, option: x @ x if option is UNSET else x @ x @ x)(X, option)


@case
def environment_variable(compile):
    os.environ["CUBE"] = "no"  # edit: os.environ["CUBE"] = "yes"
    return compile(lambda x: x @ x if os.getenv("CUBE") == "no" else x @ x @ x)(X)


@case
def dictionary_order(compile):
    factors = {"a": X, "b": X + 1}  # edit: factors = {"b": X + 1, "a": X}
    return compile(lambda factors: torch.mm(*factors.values()))(factors)


@case
def autocast(compile):
    context = torch.autocast("cpu")  # edit: context = contextlib.nullcontext()
    with contextlib.ExitStack() as stack:
        stack.enter_context(context)
        return compile(lambda x: torch.mm(x, x))(X)


@case
def rank(compile):
    mine = 0  # edit: mine = 1
    torch.distributed.init_process_group("fake", rank=mine, world_size=2, store=FakeStore())
    try:
        return compile(lambda x: x @ x if torch.distributed.get_rank() == 0 else x @ x @ x)(X)
    finally:
        torch.distributed.destroy_process_group()


# Code whose trace no other process can check


@torch.compiler.assume_constant_result
def is_first_run():
    return os.path.basename(os.environ["RUN"]) == "first"


@case
def assumed_constant(compile):
    os.environ["RUN"] = "first"  # edit: os.environ["RUN"] = "second"
    return compile(lambda x: x @ x if is_first_run() else x @ x @ x)(X)


# Changes after a hit, which only the edited worker makes


@case
def rebound_after_a_hit(compile):
    global later
    later = once
    function = compile(lambda x: later(x))
    first = function(X + 1)
    # edit: later = twice
    return first, function(X + 1)


@case
def new_shapes_after_a_hit(compile):
    def halves(x):
        y = x @ X
        print(end="")
        y = y @ X
        print(end="")
        return y @ X

    function = compile(halves)
    rows = [3]  # edit: rows = range(3, 20)
    return [function(torch.randn(count, 4)) for count in rows]


main(sys.argv[2:])
