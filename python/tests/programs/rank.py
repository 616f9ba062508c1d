"""One of two gloo ranks. The arguments are its rank, a file to meet at, and the client's mode."""

import datetime
import sys

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as collectives

import artifactd.torch

artifactd.torch.enable(precompile=sys.argv[3] == "precompile", timeout=60, wait=600)

from harness import X, case, main, without_cxx

dist.init_process_group(
    "gloo",
    init_method="file://" + sys.argv[2],
    rank=int(sys.argv[1]),
    world_size=2,
    timeout=datetime.timedelta(seconds=120),
)

# With these, Inductor has the ranks agree on its estimates of run times while it compiles.
AGREEING = {
    "reorder_for_compute_comm_overlap": True,
    "reorder_for_compute_comm_overlap_passes": ["sink_waits", "raise_comms"],
}


def reduced(x):
    return collectives.all_reduce(x @ x, "sum", dist.group.WORLD) @ x


@case
def collective_in_the_compile(compile):
    settings = torch._inductor.config_comms
    with settings.patch(runtime_estimations_align_across_all_distributed_ranks=True):
        return compile(reduced, options=AGREEING)(X)


@case
def collective_in_the_graph(compile):
    return without_cxx(compile)(lambda x: reduced(x) @ x)(X)


@case
def no_collective(compile):
    return compile(lambda x: x @ x)(X)


main([])
dist.destroy_process_group()
