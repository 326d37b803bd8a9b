"""The backend's half of the entry point. It only parses options: see `patches.compile`."""

from collections.abc import Mapping
from typing import Any

from triton.backends.compiler import BaseBackend

from softnpu.triton.options import parse_options


class NPUBackend(BaseBackend):  # type: ignore[misc]
    @staticmethod
    def supports_target(target: Any) -> bool:
        return bool(target.backend == "npu")

    def hash(self) -> str:
        return f"softnpu-{self.target.arch}"

    def parse_options(self, options: Mapping[str, Any]) -> Any:
        return parse_options(options)


# Triton fails to import if a backend is abstract. The other methods serve the MLIR pipeline, which
# this target never enters, and each version of Triton has different ones.
NPUBackend.__abstractmethods__ = frozenset()
