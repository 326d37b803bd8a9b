"""The profiler's options. Those that need hardware counters warn or raise."""

import warnings
from dataclasses import dataclass
from enum import Enum
from typing import Any

ProfilerLevel = Enum("ProfilerLevel", "Level0 Level1 Level2 Level_none")
ExportType = Enum("ExportType", "Text Db")
HostSystem = Enum("HostSystem", "CPU MEM DISK NETWORK OSRT NUMA")
AiCMetrics = Enum(
    "AiCMetrics",
    "PipeUtilization ArithmeticUtilization Memory MemoryL0 MemoryUB ResourceConflictRatio L2Cache "
    "MemoryAccess AiCoreNone",
)


def supported_profiler_level() -> set[ProfilerLevel]:
    return set(ProfilerLevel)


def supported_ai_core_metrics() -> set[AiCMetrics]:
    return set(AiCMetrics)


def supported_export_type() -> set[ExportType]:
    return {ExportType.Text}


@dataclass
class _ExperimentalConfig:
    """The level and data_simplification change nothing: all tasks are always recorded."""

    profiler_level: ProfilerLevel = ProfilerLevel.Level0
    aic_metrics: AiCMetrics = AiCMetrics.AiCoreNone
    l2_cache: bool = False
    msprof_tx: bool = False
    mstx: bool = False
    data_simplification: bool = True
    record_op_args: bool = False
    op_attr: bool = False
    gc_detect_threshold: float | None = None
    export_type: Any = ExportType.Text
    host_sys: list[HostSystem] | None = None
    mstx_domain_include: list[str] | None = None
    mstx_domain_exclude: list[str] | None = None
    sys_io: bool = False
    sys_interconnection: bool = False

    def __post_init__(self) -> None:
        lacking = {
            "export_type": self.export_type not in (ExportType.Text, [ExportType.Text], "text"),
            **{name: getattr(self, name) for name in _NOT_IMPLEMENTED},
        }
        if asked := [name for name, value in lacking.items() if value]:
            raise NotImplementedError(f"softnpu does not implement the profiler's {asked[0]}.")
        if self.aic_metrics != AiCMetrics.AiCoreNone or self.l2_cache:
            warnings.warn(
                "softnpu has no AI cores, so aic_metrics and l2_cache have nothing to count.",
                stacklevel=3,
            )


_NOT_IMPLEMENTED = (
    "record_op_args",
    "op_attr",
    "gc_detect_threshold",
    "host_sys",
    "mstx_domain_include",
    "mstx_domain_exclude",
    "sys_io",
    "sys_interconnection",
)
