"""The settings that the command line and the pytest plugin offer as options."""

import os
from collections.abc import Callable
from typing import Any

# Maps each option to the environment variable that it sets, and to its help text.
_SETTINGS = {
    "soc": ("SOFTNPU_SOC", "the chip, such as Ascend910B1 or Ascend310P3"),
    "devices": ("SOFTNPU_DEVICES", "how many devices, from 0 to 16"),
    "memory": ("SOFTNPU_MEMORY", "each device's memory, such as 256M or 32G"),
    "schedule": ("SOFTNPU_SCHEDULE", "eager, lazy or random:SEED"),
    "check": ("SOFTNPU_CHECK", "find races, and fill new memory with NaN"),
    "dry": ("SOFTNPU_DRY", "skip the work on large tensors, and have the chip's whole memory"),
    "limits": ("SOFTNPU_LIMITS", "how to treat the chip's limits: strict, enforce, warn or off"),
}
_FLAGS = ("check", "dry")


def add_options(add: Callable[..., object], prefix: str = "") -> None:
    for option, (variable, text) in _SETTINGS.items():
        kind = {"action": "store_const", "const": "1"} if option in _FLAGS else {}
        add(f"--{prefix}{option}", dest=variable, help=f"{text} ({variable})", **kind)


def as_arguments(*options: str) -> list[str]:
    """Returns the command-line arguments that reproduce these options' current values."""
    arguments = []
    for option in options:
        value = os.environ.get(_SETTINGS[option][0], "").strip()
        if option in _FLAGS and value == "1":
            arguments.append(f"--{option}")
        elif option not in _FLAGS and value:
            arguments.append(f"--{option}={value}")
    return arguments


def apply(options: Any) -> bool:
    """Sets the variables of the options that were given, and returns whether there were any."""
    given = {
        variable: value
        for variable, _ in _SETTINGS.values()
        if (value := getattr(options, variable, None)) is not None
    }
    os.environ.update(given)
    return bool(given)
