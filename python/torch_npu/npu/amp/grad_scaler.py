"""Loss scaling."""

from typing import Any

import torch


class GradScaler(torch.amp.GradScaler):
    """PyTorch's scaler. With `dynamic=False` the scale stays fixed, and no step is skipped."""

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        dynamic: bool = True,
        enabled: bool = True,
    ) -> None:
        super().__init__("npu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)
        self._dynamic = dynamic

    @staticmethod
    def get_npu_overflow_flag() -> bool:
        """Raises, since softnpu has no overflow register. `step` finds overflows without one."""
        return bool(torch.ops.npu.npu_get_float_status(torch.zeros(8, device="npu"))[0])

    @staticmethod
    def clear_npu_overflow_flag() -> None:
        torch.ops.npu.npu_clear_float_status(torch.zeros(8, device="npu"))

    def _unscale_grads_(self, *args: Any, **kwargs: Any) -> dict[torch.device, torch.Tensor]:
        overflows = super()._unscale_grads_(*args, **kwargs)
        return (
            overflows
            if self._dynamic
            else {device: flag.zero_() for device, flag in overflows.items()}
        )

    def _maybe_opt_step(
        self, optimizer: torch.optim.Optimizer, optimizer_state: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """As in the vendor's scaler, an overflow in one optimiser skips the others' steps too."""
        states = self._per_optimizer_states.values()
        if any(flag.item() for state in states for flag in state["found_inf_per_device"].values()):
            return None
        return optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | torch.Tensor | None = None) -> None:
        super().update(self._scale if new_scale is None and not self._dynamic else new_scale)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | ({"dynamic": self._dynamic} if self._enabled else {})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._dynamic = state_dict.get("dynamic", True)
