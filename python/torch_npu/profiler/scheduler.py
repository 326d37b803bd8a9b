"""Decides which steps of a loop the profiler records."""

import warnings
from dataclasses import dataclass, fields

from torch.profiler import ProfilerAction

__all__ = ["ProfilerAction", "Schedule"]


@dataclass
class Schedule:
    """As `torch.profiler.schedule`, but a bad count is replaced, with a warning."""

    wait: int
    active: int
    warmup: int = 0
    repeat: int = 0
    skip_first: int = 0
    skip_first_wait: int = 0

    def __post_init__(self) -> None:
        for field in fields(self):
            least, count = int(field.name == "active"), getattr(self, field.name)
            if not isinstance(count, int) or count < least:
                warnings.warn(f"Invalid {field.name}={count!r}: using {least}.", stacklevel=3)
                setattr(self, field.name, least)

    def __call__(self, step: int) -> ProfilerAction:
        if step < 0:
            raise ValueError(f"The step must not be negative, but is {step}.")
        if step < self.skip_first:
            return ProfilerAction.NONE
        step += (self.wait if self.skip_first_wait else 0) - self.skip_first
        length = self.wait + self.warmup + self.active
        cycle, place = divmod(step, length)
        if 0 < self.repeat <= cycle or place < self.wait:
            return ProfilerAction.NONE
        if place < self.wait + self.warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD if place < length - 1 else ProfilerAction.RECORD_AND_SAVE
