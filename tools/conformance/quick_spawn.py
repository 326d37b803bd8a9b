"""Upstream's distributed tests spawn over a thousand ranks, and each would import torch anew. This
forks them from a server that has imported it, but has not started the device."""

import multiprocessing
import os
import time
from multiprocessing.context import ForkServerContext, ForkServerProcess


class _Process(ForkServerProcess):
    def start(self) -> None:
        self.environment = dict(os.environ)
        super().start()

    def run(self) -> None:
        os.environ.update(self.environment)
        super().run()
        time.sleep(0.3)  # Parents fetch shared tensors from a rank while it exits.


def install() -> None:
    context = ForkServerContext()
    vars(context).update(Process=_Process)
    context.set_forkserver_preload(["torch_npu", "torch.testing._internal.common_distributed"])
    vars(multiprocessing.context)["_concrete_contexts"]["spawn"] = context
