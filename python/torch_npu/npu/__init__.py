"""`torch.npu`: the device's counterpart of `torch.cuda`."""

from typing import Any

from torch_npu.npu import aclnn, amp, npugraph_ex, random, utils
from torch_npu.npu._graph_dispatch import NpuGraphOpHandler, register_npu_graph_handler
from torch_npu.npu._hardware import REFUSALS as _REFUSALS
from torch_npu.npu._hardware import (
    current_blas_handle,
    ipc_collect,
    npurt,
    restart_device,
    stop_device,
)
from torch_npu.npu._state import _is_in_bad_fork, _lazy_call, init, is_initialized
from torch_npu.npu.allocator import (
    MemPool,
    NPUPluggableAllocator,
    caching_allocator_alloc,
    caching_allocator_delete,
    use_mem_pool,
)
from torch_npu.npu.autocast_utils import (
    get_amp_supported_dtype,
    get_autocast_dtype,
    is_autocast_enabled,
    set_autocast_dtype,
    set_autocast_enabled,
)
from torch_npu.npu.backends import (
    enable_flash_sdp,
    enable_math_sdp,
    enable_mem_efficient_sdp,
    flash_sdp_enabled,
    math_sdp_enabled,
    mem_efficient_sdp_enabled,
    preferred_linalg_library,
    sdp_kernel,
)
from torch_npu.npu.callbacks import _launch_host_func, _subscribe_report, _unsubscribe_report
from torch_npu.npu.core_limits import (
    get_device_limit,
    get_stream_limit,
    reset_stream_limit,
    set_device_limit,
    set_stream_limit,
)
from torch_npu.npu.debugging import (
    clear_npu_overflow_flag,
    get_npu_overflow_flag,
    get_sync_debug_mode,
    set_sync_debug_mode,
)
from torch_npu.npu.deterministic import (
    disable_deterministic_with_backward,
    enable_deterministic_with_backward,
    set_deterministic_level,
)
from torch_npu.npu.devices import (
    are_compatible_impl_enabled,
    can_device_access_peer,
    current_device,
    device,
    device_count,
    device_of,
    get_device_capability,
    get_device_name,
    get_device_properties,
    get_soc_version,
    is_available,
    is_bf16_supported,
    set_device,
    synchronize,
    use_compatible_impl,
)
from torch_npu.npu.graphs import (
    NPUGraph,
    graph,
    graph_pool_handle,
    is_current_stream_capturing,
    make_graphed_callables,
    super_kernel_scope_begin,
    super_kernel_scope_end,
)
from torch_npu.npu.legacy_types import LEGACY_TYPES as _LEGACY_TYPES
from torch_npu.npu.memory import (
    change_current_allocator,
    empty_cache,
    empty_virt_addr_cache,
    get_allocator_backend,
    get_per_process_memory_fraction,
    host_empty_cache,
    host_memory_stats,
    host_memory_stats_as_nested_dict,
    max_memory_allocated,
    max_memory_cached,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_cached,
    memory_reserved,
    memory_stats,
    memory_stats_as_nested_dict,
    memory_summary,
    reset_accumulated_host_memory_stats,
    reset_accumulated_memory_stats,
    reset_max_memory_allocated,
    reset_max_memory_cached,
    reset_peak_host_memory_stats,
    reset_peak_memory_stats,
    set_per_process_memory_fraction,
)
from torch_npu.npu.mstx import mstx
from torch_npu.npu.npu_config import (
    CubeMathType,
    config,
    conv,
    finalize_dump,
    get_mm_bmm_format_nd,
    init_dump,
    is_jit_compile_false,
    matmul,
    set_aoe,
    set_compile_mode,
    set_dump,
    set_mm_bmm_format_nd,
    set_option,
)
from torch_npu.npu.random import (
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from torch_npu.npu.snapshots import memory_snapshot
from torch_npu.npu.streams import (
    Event,
    ExternalEvent,
    ExternalStream,
    Stream,
    StreamContext,
    SyncLaunchStream,
    current_stream,
    default_stream,
    set_stream,
    stream,
)
from torch_npu.npu.task_groups import (
    graph_task_group_begin,
    graph_task_group_end,
    graph_task_update_begin,
    graph_task_update_end,
)
from torch_npu.npu.utils import (
    _get_device_index,
    check_uce_in_memory,
    obfuscation_calculate,
    obfuscation_finalize,
    obfuscation_initialize,
    set_op_timeout_ms,
    stress_detect,
    utilization,
)

_lazy_init = init  # What PyTorch calls before the first use of the device.

globals().update(_LEGACY_TYPES)

__all__ = [name for name in globals() if not name.startswith("_") and name != "Any"]


def __getattr__(name: str) -> Any:
    if name == "_initialized":  # torch.utils.checkpoint saves RNG state only if this is true.
        return is_initialized()
    if name == "default_generators":
        return random.default_generators()
    raise AttributeError(f"module 'torch.npu' has no attribute '{name}'")
