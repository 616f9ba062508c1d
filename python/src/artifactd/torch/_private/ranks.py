"""The process groups of a distributed job."""

from __future__ import annotations

from typing import Any

import torch

from artifactd.torch._private.modules import module


def backend() -> str | None:
    """Name the backend of a job with several ranks."""
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return str(distributed.get_backend()) if distributed.get_world_size() > 1 else None
    return None


def _world() -> Any:
    return module("distributed.distributed_c10d")._world


def position() -> object:
    """Describe this rank and the groups that it is in."""
    if backend() is None:
        return None
    world = _world()
    groups = [(name, list(world.pg_group_ranks[group])) for group, name in world.pg_names.items()]
    return torch.distributed.get_rank(), sorted(groups)


def collectives_run() -> int:
    """Count this rank's collectives. A compile that raises the count needs every rank to join."""
    if backend() in (None, "fake"):
        return 0
    return sum(group._get_sequence_number_for_group() for group in _world().pg_names)
