"""Changes to PyTorch, for the places where it has no hook for a backend.

Most give users what upstream's patches give them. Each leaves other devices' behaviour alone.
"""

from torch_npu._patches import (
    checkpoint_guard,
    compiler,
    data_parallel,
    distributed,
    flex_attention,
    modules,
    packed_storage,
    profiler,
    tensors,
    triton_launches,
)


def install() -> None:
    for patch in (
        checkpoint_guard,
        compiler,
        data_parallel,
        distributed,
        flex_attention,
        modules,
        packed_storage,
        profiler,
        tensors,
        triton_launches,
    ):
        patch.install()
