"""Families of small programs, each from a seed, whose members differ in one choice."""

import random

# Each step turns `x`, of shape (rows, 4), into another such tensor. {name} is a choice in the text.
STEPS = [
    "x = x * t + {constant}",
    "x = x / (k + 1)",
    "x = functional.smooth_l1_loss(x * t, x.cos(), beta=t * 2 + 0.1, reduction='none')",
    "x = functional.layer_norm(x * t, [4], eps=t)",
    "x = functional.leaky_relu(x + t, t)",
    "x = torch.add(x * t, x, alpha=t)",
    "x = functional.scaled_dot_product_attention(*[x[None] * t] * 3, scale=t)[0]",
    "x = x.roll(k, 0) + k",
    "x = x.sin() if x.shape[0] > {limit} else x.cos()",
    "assert x.shape[0] <= {most}",
    "x = x / x.shape[0] + x[: x.shape[0] // 2].sum(0)",
    "x = torch.einsum('ij,jk,kl->il', x, WEIGHT, WEIGHT)",
    "x = layer(x)",
    "x = norm(x)",
    "x = x * Settings.factor + helper(x)",
    "y.mul_({constant} + 1); x = x + z",
    "x = x + y.storage_offset()",
    "x = scale(x)",
    "x = Scale.apply(x)",
    "x = checkpoint(lambda v: opaque(v), x, use_reentrant=False)",
    "x = opaque(x)",
    "x = x.float() @ WEIGHT.float()",
    "torch._dynamo.graph_break()",
]

# Each choice has its values, and words of which a program must have one for it to matter.
CHOICES = {
    "constant": ([1, 2, 0.5], ["{constant}"]),
    "limit": ([2, 5, 100], ["{limit}"]),
    "most": ([16, 32, 1000], ["{most}"]),
    "hidden": ([2, 3], ["Settings", "scale(x", "Scale", "opaque", "layer("]),
    "floats": ([(0.5, 1.5, 1.5), (0.5, 4.0, 1.5), (0.5, 1.5, 0.25), (2.0,) * 3], ["* t", "+ t"]),
    "integers": ([(1, 1, 1), (1, 2, 3), (2, 3, 1)], ["(k"]),
    "second": (["apart", "same", "view", "offset"], ["y."]),
    "training": ([True, False], ["norm(x)"]),
    "rows": ([(4, 4, 4), (4, 6, 8), (6, 4, 3), (8, 6, 1)], [""]),
    "dynamic": ([None, True, "marked"], [""]),
    "gradient": (["no_grad", "no_grad", "inference_mode", "once", "twice"], [""]),
    "numbers": (["float32", "float32", "float64", "autocast"], [""]),
    "transposed": ([False, True], [""]),
}

TEMPLATE = """
WEIGHT = torch.linspace(-0.5, 0.5, 16, dtype=dtype, device=device).reshape(4, 4)
layer = nn.Sequential(nn.Linear(4, 4), nn.Softplus(beta={hidden})).to(device, dtype)
norm = nn.BatchNorm1d(4).to(device, dtype).train({training})

class Settings:
    factor = {hidden}

def helper(x):
    return x.tanh()

@torch.compiler.allow_in_graph
def opaque(x):
    return x * {hidden}

class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * {hidden}

@torch.library.custom_op("generated::scale", mutates_args=())
def scale(x: torch.Tensor) -> torch.Tensor:
    return x * {hidden}

scale.register_fake(torch.empty_like)
scale.register_autograd(lambda ctx, grad: grad * {hidden})

def program(x, y, z, t, k):
    x = x * 0.5
    {body}
    return x
"""


def family(seed, relatives):
    """Return a program, and some that differ from it in one choice."""
    rng = random.Random(seed)
    body = "\n    ".join(rng.sample(STEPS, rng.randint(1, 3)))
    first = {name: rng.choice(values) for name, (values, _) in CHOICES.items()}
    first |= {"seed": seed, "body": body, "precompile": seed % 2 == 0, "cxx": seed % 10 < 2}
    # The choices that only some programs have come first, since they are met less often.
    names = [name for name, (_, words) in CHOICES.items() if any(w in body for w in words)]
    names.sort(key=lambda name: (CHOICES[name][1] == [""], rng.random()))
    others = [
        first | {name: rng.choice([v for v in CHOICES[name][0] if v != first[name]])}
        for name in names[:relatives]
    ]
    return first, others


def source(program):
    return TEMPLATE.replace("{body}", program["body"]).format(**program)
