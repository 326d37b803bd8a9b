"""The devices' random generators. Their numbers differ from the CPU's and a chip's."""

from collections.abc import Iterable

import torch

from torch_npu import _C
from torch_npu.npu._state import init
from torch_npu.npu.devices import DeviceLike, device_count, existing_index

# torch.manual_seed calls manual_seed_all, perhaps before the program has set SOFTNPU_DEVICES.
_EVERY_POSSIBLE_DEVICE = range(_C.MAX_DEVICES)


def _generator(device: DeviceLike) -> torch.Generator:
    init()
    return _C.default_generator(existing_index(device))


def default_generators() -> tuple[torch.Generator, ...]:
    return tuple(map(_generator, range(device_count()))) if _C.started() else ()


def get_rng_state(device: DeviceLike = "npu") -> torch.Tensor:
    return _generator(device).get_state()


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state(new_state: torch.Tensor, device: DeviceLike = "npu") -> None:
    _generator(device).set_state(new_state)


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def manual_seed(seed: int) -> None:
    _C.default_generator(_C.current_device()).manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for index in _EVERY_POSSIBLE_DEVICE:
        _C.default_generator(index).manual_seed(int(seed))


def seed() -> None:
    _C.default_generator(_C.current_device()).seed()


def seed_all() -> None:
    manual_seed_all(_C.default_generator(0).seed())


def initial_seed() -> int:
    return _generator(None).initial_seed()
