"""The options of a launch. Source: triton-lang/triton-ascend, backend/compiler.py."""

import types
from collections.abc import Mapping
from typing import Any

# The front end reads these.
_DEFAULTS = {
    "debug": False,
    "sanitize_overflow": True,
    "supported_fp8_dtypes": ("fp8e4nv", "fp8e5"),
    "deprecated_fp8_dot_operand_dtypes": (),
    "default_dot_input_precision": "ieee",
    "allowed_dot_input_precisions": ("ieee", "hf32"),
    "max_num_imprecise_acc_default": 0,
    "num_warps": 32,
    "num_ctas": 1,
    "num_stages": 1,
    "enable_fp_fusion": True,
}

# These steer the vendor's compiler, and cannot change what a correct kernel computes.
_HINTS = """
    add_auto_scheduling allow_fp8e4nv arch auto_blockify_size auto_tile_and_bind_subblock
    auto_vectorize_v2_max_fused_ops_num bisheng_options cluster_dims compile_mode compile_on_910_95
    deprecated_fp8_dtypes disable_auto_inject_block_sync disable_fma disable_size_align_for_cast
    disable_tightly_coupled_buffer_reuse enable_auto_bind_sub_block enable_auto_vectorize_v2
    enable_bishengir_simt_optimization enable_cce_vf_auto_sync enable_cce_vf_remove_membar
    enable_drop_unit_dims enable_flatten enable_hivm_auto_cv_balance enable_mask_fallback_conversion
    enable_mixed_cv enable_nd2nz_on_vector enable_persistent enable_select_analysis
    enable_simt_reorder_instruction enable_sync_block_lock enable_ubuf_saving enable_vf_fusion
    enable_warp_specialization extern_libs force_simt_only force_simt_template
    hfusion_enable_multiple_consumer_fusion inject_barrier_all inject_block_all
    instrumentation_mode kernel_name launch_cooperative_grid
    limit_auto_multi_buffer_of_local_buffer limit_auto_multi_buffer_only_for_local_buffer
    llvm_version mix_mode multibuffer num_buffers_warp_spec num_consumer_groups
    optimize_dynamic_offset optimize_epilogue parallel_mode prevec_max_fused_ops_num
    reg_dec_producer reg_inc_consumer set_workspace_multibuffer shared_mem_dynamic_size
    simt_stack_limit sync_solver tile_mix_cube_loop tile_mix_vector_loop unit_flag use_bytecode
    vf_merge_level warp_size
"""


def parse_options(given: Mapping[str, Any]) -> types.SimpleNamespace:
    """`given` holds the kernel's own keywords too. Triton refuses one that is neither."""
    options = dict.fromkeys(_HINTS.split()) | _DEFAULTS
    options |= {name: given[name] for name in options if given.get(name) is not None}
    # Without `debug` the checks for overflow are never asserted, so they would only take time.
    options["sanitize_overflow"] = options["sanitize_overflow"] and options["debug"]
    return types.SimpleNamespace(**options)
