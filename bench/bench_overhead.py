"""What the device costs when there is next to no work."""

from collections.abc import Iterator

import torch

from measure import Row, cost, duration, output_of

_IMPORT = "from time import perf_counter as now; start = now(); import torch; print(now() - start)"


def rows() -> Iterator[Row]:
    host = torch.ones(16)
    device = host.to("npu")
    yield cost("`a + b`, 16 elements", lambda: device + device, lambda: host + host, 2.5)

    times = [
        [output_of(_IMPORT, TORCH_DEVICE_BACKEND_AUTOLOAD=on) for on in "10"] for _ in range(7)
    ]
    ours, bare = map(min, zip(*times, strict=True))
    peer = f"{duration(bare)}, no autoload"
    yield Row("`import torch`", duration(ours), peer, ours / bare, 1.15, is_cost=True)
