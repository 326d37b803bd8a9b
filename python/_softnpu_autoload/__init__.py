"""The entry point that `import torch` calls.

It is a package of its own so that it can decide not to import torch_npu at all.
"""

from _softnpu_autoload.policy import wants_device


def autoload() -> None:
    if wants_device():
        import torch_npu  # noqa: F401
