"""Runs on a GPU the cases that its arguments name, and reports what each one had to compile."""

import json
import os
import sys
import time
from pathlib import Path

import torch
import triton
import triton.language as tl
from torch import nn

if os.environ.get("WITHOUT_HOOKS"):
    from artifactd.torch._private import releases

    releases.TESTED = ()
if os.environ.get("CALL_ENABLE"):
    import artifactd.torch
    import artifactd.triton

    artifactd.torch.enable()
    artifactd.triton.enable()

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STEP = tl.constexpr(1)  # edit: STEP = tl.constexpr(2)
timed = []


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.inner, self.outer = nn.LayerNorm(64), nn.Linear(64, 192), nn.Linear(64, 64)

    def forward(self, x):
        heads = self.inner(self.norm(x)).unflatten(-1, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        return x + nn.functional.gelu(self.outer(mixed.transpose(1, 2).flatten(2)))


def like_eager(run, margin=1e-3, **options):
    """Check that `run(model)` gives the same tensors with a compiled model as with a plain one."""
    results = []
    for prepare in (lambda model: torch.compile(model, **options), lambda model: model):
        torch.manual_seed(0)
        results.append(run(prepare(Block().to(DEVICE))))
    torch.testing.assert_close(*results, atol=margin, rtol=margin)


@torch.no_grad()
def infer(model, lengths=(16, 16, 16, 16)):
    return [model(torch.randn(4, length, 64, device=DEVICE)).clone() for length in lengths]


def train(model, autocast=False):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(4):  # a CUDA graph is warmed up, recorded and then replayed
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
            loss = model(torch.randn(4, 16, 64, device=DEVICE)).square().mean()
        loss.backward()
        optimizer.step()
    return list(model.parameters())


def inference():
    like_eager(infer)


def training():
    like_eager(train)


def autocast():
    like_eager(lambda model: train(model, autocast=True), margin=2e-2)


def dynamic():
    like_eager(lambda model: infer(model, (16, 24, 40, 333)))


def cuda_graphs():
    """Return how many graphs were recorded."""
    from torch._inductor import cudagraph_trees

    like_eager(infer, mode="reduce-overhead")
    like_eager(train, mode="reduce-overhead")
    return cudagraph_trees.get_manager(0).new_graph_id().id


def max_autotune():
    like_eager(infer, mode="max-autotune")


def dropout():
    torch.manual_seed(0)
    return torch.compile(lambda x: nn.functional.dropout(x))(ramp()).tolist()


def on_cpu():
    return torch.compile(lambda x: x * 3 + 1)(torch.arange(4)).tolist()


def measure(call, quantiles):
    timed.append(call)
    return triton.testing.do_bench(call, quantiles=quantiles)


@triton.autotune([triton.Config({"BLOCK": n}) for n in (64, 1024)], key=["size"], do_bench=measure)
@triton.jit
def double(source, target, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, 2 * tl.load(source + at, at < size), at < size)


def tuned():
    x, y = torch.randn(2, 100_000, device=DEVICE)
    double[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, len(x))
    assert torch.equal(y, 2 * x)
    return double.best_config.kwargs


# Each of the remaining cases gives another result once it is edited.


def ramp():
    return torch.arange(16.0, device=DEVICE)


def product():
    """Multiply by the identity a number that TF32 cannot hold, in a kernel that Inductor writes."""
    options = {"max_autotune_gemm": True, "max_autotune_gemm_backends": "TRITON"}
    x, identity = torch.full((16, 1024), 1 + 2**-20, device=DEVICE), torch.eye(1024, device=DEVICE)
    return torch.compile(lambda a, b: a @ b, options=options)(x, identity)[0, 0].item()


def tf32():
    torch.backends.cuda.matmul.allow_tf32 = True  # edit: pass
    return product()


def precision():
    level = "highest"  # edit: level = "high"
    torch.set_float32_matmul_precision(level)
    return product()


def convolution():
    torch.backends.cudnn.allow_tf32 = True  # edit: torch.backends.cudnn.allow_tf32 = False
    options = {"max_autotune": True, "max_autotune_conv_backends": "TRITON"}
    x, weight = torch.full((1, 32, 8, 8), 1 + 2**-20), torch.zeros(32, 32, 3, 3)
    weight[0, 0, 0, 0] = 1
    convolve = torch.compile(lambda a, b: torch.conv2d(a, b), options=options)
    return convolve(x.to(DEVICE), weight.to(DEVICE))[0, 0, 0, 0].item()


def dtype():
    x = ramp().half()  # edit: x = ramp().bfloat16()
    return torch.compile(lambda x: x / 3)(x).tolist()


def device():
    x = ramp()  # edit: x = ramp().cpu()
    return str(torch.compile(lambda x: x + 1)(x).device)


def visible():
    """Only the function itself says which device it uses."""
    make = torch.compile(
        lambda: torch.ones(4, device="cuda" if torch.cuda.is_available() else "cpu")
    )
    return str(make().device)


@triton.jit
def by_source(pointer):
    tl.store(pointer, 1.0)  # edit: tl.store(pointer, 2.0)


@triton.jit
def helper():
    return 1.0  # edit: return 2.0


@triton.jit
def by_helper(pointer):
    tl.store(pointer, helper())


@triton.jit
def by_global(pointer):
    tl.store(pointer, STEP)


@triton.jit
def by_argument(pointer, VALUE: tl.constexpr):
    tl.store(pointer, VALUE)


def launches(compile):
    def launch(x, kernel, *constants):
        y = x + 1
        kernel[(1,)](y, *constants)
        return y

    value = 1  # edit: value = 2
    calls = [(by_source,), (by_helper,), (by_global,), (by_argument, value)]
    return [compile(launch)(ramp(), *call)[0].item() for call in calls]


def kernels():
    return launches(lambda function: function)


def compiled_kernels():
    return launches(torch.compile)


def operator():
    @torch.library.triton_op("job::mark", mutates_args=())
    def mark(x: torch.Tensor) -> torch.Tensor:
        y = x + 1
        torch.library.wrap_triton(by_helper)[(1,)](y)
        return y

    return torch.compile(lambda x: mark(x))(ramp())[0].item()


@triton.jit
def count(pointer):
    tl.atomic_add(pointer, 1.0)


def trial_runs():
    """Without `reset_to_zero`, the tuner's trial runs are counted too."""
    reset = None  # edit: reset = ["pointer"]
    configs = [triton.Config({}, num_warps=warps) for warps in (1, 2)]
    tuner = triton.autotune(configs, key=[], reset_to_zero=reset)(count)

    def launch(x):
        y = x * 0
        tuner[(1,)](y)
        return y

    return torch.compile(launch)(ramp())[0].item() == 1


def work_done():
    """Count what PyTorch has timed, and the programs that this job's processes have run."""
    phases = getattr(sys.modules.get("torch._dynamo.utils"), "compilation_time_metrics", {})
    programs = Path(os.environ["PROGRAMS_RUN"]).read_text().split()
    return {
        "traces": len(phases.get("compile_attempt_0", ())),
        "graphs": len(phases.get("GraphLowering.run", ())),
        "tunings": len(phases.get("CachingAutotuner.benchmark_all_configs", ())) + len(timed),
        **{name: programs.count(name) for name in ("ptxas", "gcc")},
    }


for name in sys.argv[1:]:
    before, began = work_done(), time.monotonic()
    result = globals()[name]()
    work = {
        kind: count - before[kind] for kind, count in work_done().items() if count > before[kind]
    }
    seconds = round(time.monotonic() - began, 2)
    print(
        json.dumps({"name": name, "result": result, "work": work, "seconds": seconds}), flush=True
    )
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()
    torch.set_float32_matmul_precision("highest")
