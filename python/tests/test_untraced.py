"""The description of code that no guard covers follows everything that the code can read."""

import importlib.util
import itertools
import random
import types

import pytest

from rig import need

need(importlib.util.find_spec("torch"), "PyTorch")

from artifactd.torch import _untraced  # noqa: E402
from artifactd.torch._describe import UnshareableError  # noqa: E402

PRELUDE = "import collections, contextlib, dataclasses, enum, functools, math, os, time, torch\n"
# Each defines a function NEW that reaches the function OLD in one way.
LINKS = [
    "def NEW(): return OLD()",
    "def NEW(f=OLD): return f()",
    "def NEW(*, f=OLD): return f()",
    "NEW = (lambda f: lambda: f())(OLD)",
    "def NEW(): return [OLD() for _ in range(1)][0]",
    "NEW = functools.partial(OLD)",
    "NEW = functools.cache(OLD)",
    "NEW = torch.no_grad()(lambda: OLD())",
    "NEW_table = {'a': [OLD]}\ndef NEW(): return NEW_table['a'][0]()",
    "NEW_table = collections.defaultdict(OLD)\ndef NEW(): return NEW_table[0]",
    "NEW_module = type(math)('m')\nNEW_module.f = OLD\ndef NEW(): return NEW_module.f()",
    "def NEW(): return NEW.f()\nNEW.f = OLD",
    "class NEW_class:\n @property\n def f(self): return OLD()\ndef NEW(): return NEW_class().f",
    "class NEW_class:\n __slots__ = 'f',\n def get(self): return self.f()\n"
    "NEW_object = NEW_class()\nNEW_object.f = OLD\nNEW = NEW_object.get",
    "NEW_pair = collections.namedtuple('Pair', 'f g')(OLD, 0)\ndef NEW(): return NEW_pair.f()",
    "NEW_data = dataclasses.make_dataclass('Data', ['f'])(OLD)\ndef NEW(): return NEW_data.f()",
    "class NEW_kind(enum.Enum):\n A = 1\n def f(self): return OLD()\nNEW = NEW_kind.A.f",
    "@contextlib.contextmanager\ndef NEW_block(): yield OLD()\n"
    "def NEW():\n with NEW_block() as value: return value",
]


def digest(source):
    module = types.ModuleType("program")
    exec(PRELUDE + source, vars(module))
    return _untraced.digest(module.root, lambda _: None)


def chain(links, result):
    steps = [
        link.replace("OLD", f"f{i}").replace("NEW", f"f{i + 1}") for i, link in enumerate(links)
    ]
    return "\n".join([f"VALUE = {result}\ndef f0(): return VALUE", *steps, f"root = f{len(links)}"])


def test_a_value_counts_however_it_is_reached():
    generator = random.Random(0)
    chains = (generator.choices(LINKS, k=4) for _ in range(30))
    for links in itertools.chain(([link] for link in LINKS), chains):
        first, same, other = (digest(chain(links, result)) for result in (1, 1, 2))
        assert first == same != other, links


def test_a_global_that_is_not_named_does_not_count():
    assert digest("A = 1\nroot = lambda: 0") == digest("\n\nA = 2\nroot = lambda: 0")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("root = lambda: os.environ['A']", "uses os._Environ"),
        ("root = lambda: time.time()", "uses time.time"),
        ("root = lambda: open('a').read()", "open"),
        ("root = lambda: globals()['A']", "uses builtins.globals"),
        ("root = lambda name: getattr(torch, name)", "uses the module torch as a value"),
        ("def root():\n import json", "root imports json as it runs"),
        ("A = torch.ones(1)\nroot = lambda: A", "reads a Tensor"),
        ("A = []\nA.append(A)\nroot = lambda: A", "too many objects"),
    ],
)
def test_what_cannot_be_described_is_named(source, cause):
    with pytest.raises(UnshareableError, match=cause):
        digest(source)
