"""The two places where Triton has no hook for a backend. Other targets pass through unchanged."""

import functools
import math
import sys
from typing import Any

import triton
import triton.compiler
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner

from softnpu.triton.options import parse_options

# Our builder replaces a private part of Triton, which changes between its releases.
SUPPORTED_VERSIONS = ("3.6.", "3.7.")

_stock_compile, _stock_bench = triton.compiler.compile, Autotuner._bench


def require_supported_version() -> None:
    if not triton.__version__.startswith(SUPPORTED_VERSIONS):
        raise NotImplementedError(
            f"softnpu runs the kernels of Triton 3.6 and 3.7, but Triton {triton.__version__} is "
            "installed: run `pip install triton==3.7.1`."
        )


def compile(src: Any, target: Any = None, options: Any = None, **named: Any) -> Any:
    """Triton's own function always starts by building MLIR."""
    target = target or triton.runtime.driver.active.get_current_target()
    if target.backend != "npu":
        return _stock_compile(src, target, options, **named)
    require_supported_version()
    if not isinstance(src, triton.compiler.ASTSource):
        raise NotImplementedError("softnpu compiles a kernel's Python source, but no file of IR.")
    from softnpu.triton.kernel import CompiledKernel

    return CompiledKernel(src, target, parse_options(options or {}))


def _rank_without_timing(tuner: Any, *arguments: Any, config: Any, **named: Any) -> Any:
    """The host's times say nothing about a chip's, so the first that compiles wins."""
    if triton.runtime.driver.active.get_current_target().backend != "npu":
        return _stock_bench(tuner, *arguments, config=config, **named)
    from softnpu.triton.kernel import MLIRCompilationError

    # The tuner makes `nargs` anew for each launch, so it tells one round of tuning from the next.
    if getattr(tuner, "_softnpu_settled_for", None) is tuner.nargs:
        return [math.inf] * 3
    try:
        tuner.fn.run(*arguments, **named | {"warmup": True}, **config.all_kwargs())
    except (MLIRCompilationError, CompileTimeAssertionFailure):
        return [math.inf] * 3
    tuner._softnpu_settled_for = tuner.nargs
    return [0.0] * 3


def _drop_empty_gluon_modules() -> None:
    """vllm-ascend puts these in place for Triton-Ascend, but stock Triton needs the real ones."""
    for name in ("triton.experimental.gluon", "triton.experimental.gluon.language"):
        if name in sys.modules and sys.modules[name].__spec__ is None:
            del sys.modules[name]


@functools.cache
def install() -> None:
    _drop_empty_gluon_modules()
    if triton.__version__.startswith(SUPPORTED_VERSIONS):
        # Loaded now, before anything can put empty modules in their place again.
        __import__("triton.experimental.gluon.language")
        Autotuner._bench = _rank_without_timing
    triton.compile = triton.compiler.compile = compile
