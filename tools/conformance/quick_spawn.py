"""Makes multiprocessing's "spawn" fork from a server that has imported torch.

Upstream's distributed tests spawn over a thousand ranks, and each would import torch again. The
server has not started the device, so a forked rank starts its own, as a spawned one would.
"""

import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from multiprocessing import resource_sharer, util
from multiprocessing.context import ForkServerContext, ForkServerProcess
from pathlib import Path

_PRELOADED = ["torch_npu", "torch.testing._internal.common_distributed"]
_PRELOADED_IF_IMPORTED = ("torch.distributed.", "torch.testing.", "torch_npu.testing.")
_LINGER_SECONDS = 0.3
# A parent may compare one rank's result, on a busy machine, before it fetches the next.
_FETCH_SECONDS = 5.0


def _wait_while(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        time.sleep(0.005)


def _has_unfetched_tensors() -> bool:
    is_sending = any(thread.name == "QueueFeederThread" for thread in threading.enumerate())
    return is_sending or bool(vars(resource_sharer)["_resource_sharer"]._cache)


class _Rank(ForkServerProcess):
    def start(self) -> None:
        imported = [name for name in list(sys.modules) if name.startswith(_PRELOADED_IF_IMPORTED)]
        multiprocessing.set_forkserver_preload(_PRELOADED + imported)
        self._environment = dict(os.environ)
        # One file exists in this folder for each rank that is still at work.
        descriptor, self._marker = tempfile.mkstemp(dir=os.environ["CONFORMANCE_RANKS"])
        os.close(descriptor)
        super().start()

    def run(self) -> None:
        os.environ.update(self._environment)
        # The priority puts this after the finalizer that closes queues, and before the one that
        # removes the socket through which a queue's tensors are fetched.
        util.Finalize(None, self._linger, exitpriority=5)
        super().run()

    def _linger(self) -> None:
        """A forked rank exits at once, but tests count on ranks that start and end slowly.

        In that time other ranks still use this rank's store, and the parent fetches the tensors
        that it put in a queue.
        """
        Path(self._marker).unlink()
        _wait_while(lambda: os.listdir(Path(self._marker).parent), _LINGER_SECONDS)
        _wait_while(_has_unfetched_tensors, _FETCH_SECONDS)
        resource_sharer.stop(_LINGER_SECONDS)


def install() -> None:
    os.environ["CONFORMANCE_RANKS"] = tempfile.mkdtemp(dir=os.getcwd())
    context = ForkServerContext()
    vars(context).update(Process=_Rank)
    vars(multiprocessing.context)["_concrete_contexts"]["spawn"] = context
