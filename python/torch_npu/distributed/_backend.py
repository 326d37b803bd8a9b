"""Registers the `hccl` backend."""

import copy
import functools
import multiprocessing.util
import os
import socket
from datetime import timedelta
from typing import Any, NoReturn

import torch.distributed as dist

from torch_npu import _C, _threads
from torch_npu._errors import not_supported
from torch_npu.distributed import _lone_rank

_Group = _C._distributed_c10d.ProcessGroupHCCL


def is_hccl_available() -> bool:
    return "HCCL" in dist.Backend._plugins


@functools.cache
def _drain_at_exit(process: int) -> None:
    """Makes exit wait for queued collectives. Unlike atexit, this also works in a forked rank.

    The process id is only the cache's key, so that each process registers once.
    """
    multiprocessing.util.Finalize(None, _C.drain_collectives, exitpriority=0)


def connect(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Any:
    """Makes the Gloo group that carries a new hccl group's data. The extension module calls it.

    Returns None if the other ranks do not exist.
    """
    if _lone_rank.is_active():
        return None
    _drain_at_exit(os.getpid())
    try:
        own_store, host = dist.PrefixStore("hccl", store), f"ranks on {socket.gethostname()}"
        own_store.add(host, 1)
        transport = dist.ProcessGroupGloo(own_store, rank, size, timeout)
        # Every rank has counted itself by now, unless the store is left from an earlier group.
        _threads.share_cores(processes=min(own_store.add(host, 0), size))
        return transport
    except RuntimeError as error:
        raise dist.DistBackendError(
            f"Rank {rank} could not make an hccl group (init_process_group or new_group): "
            f"not all {size} ranks joined within {timeout}. {error}"
        ) from error


def _create(request: Any, chosen: Any) -> Any:
    options = copy.copy(chosen) if isinstance(chosen, _Group.Options) else _Group.Options()
    options._timeout = request.timeout
    options.group_id = request.group_id
    options.global_ranks_in_group = request.global_ranks_in_group
    return _Group(request.store, request.group_rank, request.group_size, options)


def _refuse_lccl(request: Any, chosen: Any) -> NoReturn:
    raise not_supported("softnpu does not implement the lccl backend. Use hccl.")


def register() -> None:
    dist.Backend.register_backend("hccl", _create, extended_api=True, devices=["npu"])
    dist.Backend.register_backend("lccl", _refuse_lccl, extended_api=True, devices=["npu"])
    dist.is_hccl_available = is_hccl_available  # type: ignore[attr-defined]
    if _lone_rank.is_active():
        _lone_rank.install()
