"""Lets `torch.distributed` start under `softnpu run --dry --ranks N`, where no other rank exists.

The collectives themselves are in csrc/distributed/lone_rank.cpp.
"""

import functools
import importlib
import inspect
import os
import warnings
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

from torch_npu import _C
from torch_npu._import_hooks import after_import

_Group = _C._distributed_c10d.ProcessGroupHCCL


def is_active() -> bool:
    return os.environ.get("_SOFTNPU_LONE_RANK") == "1" and _C.is_dry_run()


class _GlooWithoutPeers(_Group):  # type: ignore[misc, valid-type]
    def __init__(
        self,
        store: dist.Store,
        rank: int,
        size: int,
        timeout: timedelta,
        enable_reconfigure: bool = False,  # PyTorch passes it from 2.14 on.
    ) -> None:
        if enable_reconfigure:
            raise NotImplementedError(
                "A dry run of one rank does not implement enable_reconfigure."
            )
        options = _Group.Options()
        options._timeout = timeout
        options._stands_in_for_gloo = True
        super().__init__(store, rank, size, options)


def _store_of_this_process(*args: Any, **kwargs: Any) -> dist.Store:
    return dist.HashStore()


def _keeping_own_objects(receive: Callable[..., Any]) -> Callable[..., Any]:
    """Where the sender is another rank, there is no pickle to read, so the list stays as it is."""
    signature = inspect.signature(receive)

    @functools.wraps(receive)
    def receive_or_keep(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        group = given.get("group")
        if distributed_c10d._rank_not_in_group(group):
            return receive(*args, **kwargs)
        sender = given.get("src") or 0
        if given.get("group_src") is not None:
            members = group or distributed_c10d._get_default_group()
            sender = dist.get_global_rank(members, given["group_src"])
        if sender == dist.get_rank():
            return receive(*args, **kwargs)
        warnings.warn(
            f"Rank {sender} does not exist in this dry run, so {receive.__name__} leaves this "
            "rank's objects as they are.",
            stacklevel=2,
        )
        return sender if receive.__name__ == "recv_object_list" else None

    return receive_or_keep


def _save_own_shards_only(planner: Any) -> None:
    """The planner would refuse a checkpoint in which the other ranks' shards are missing."""
    validate = planner._validate_global_plan
    planner._validate_global_plan = lambda plans, metadata: validate([], type(metadata)({}))


def install() -> None:
    # The package has a function of the same name as this module.
    rendezvous = importlib.import_module("torch.distributed.rendezvous")
    vars(rendezvous)["_create_c10d_store"] = _store_of_this_process
    vars(distributed_c10d)["_store_based_barrier"] = lambda *args, **kwargs: None
    vars(distributed_c10d)["ProcessGroupGloo"] = _GlooWithoutPeers
    after_import("torch.distributed.checkpoint.default_planner", _save_own_shards_only)
    for name in ("broadcast_object_list", "scatter_object_list", "recv_object_list"):
        vars(dist)[name] = vars(distributed_c10d)[name] = _keeping_own_objects(getattr(dist, name))
