"""Compiles a kernel for the engine, and launches it as Triton's JIT asks."""

import itertools
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from triton.runtime import driver

from softnpu.triton import analysis, front_end
from softnpu.triton.lowering import Program
from torch_npu import _C

Path = tuple[int, ...]


class MLIRCompilationError(RuntimeError):
    """What Triton-Ascend raises when the vendor's compiler refuses a kernel."""


def _parameters(source: Any) -> Iterator[tuple[str, Path]]:
    """The name of each value that the kernel gets at run time, and its path in the arguments."""

    def leaves(name: str, type: Any, path: Path) -> Iterator[tuple[str, Path]]:
        if path in source.constants or type == "constexpr":
            return
        if not isinstance(type, tuple):
            yield name, path
            return
        for position, item in enumerate(type):
            yield from leaves(f"{name}[{position}]", item, (*path, position))

    for position, name in enumerate(source.fn.arg_names):
        yield from leaves(name, source.signature.get(name, "constexpr"), (position,))


def _argument_at(arguments: Any, path: Path) -> Any:
    for position in path:
        arguments = arguments[position]
    return getattr(arguments, "base", arguments)  # What triton.reinterpret wraps.


class CompiledKernel:
    """Has what Triton's JIT and libraries use of Triton's class of this name."""

    function = packed_metadata = None
    n_regs = n_spills = 0

    def __init__(self, source: Any, target: Any, options: Any) -> None:
        function = front_end.record(source, options)
        program = Program(function)
        self.name, self.src = function.name, source
        self.metadata = types.SimpleNamespace(
            **vars(options), name=self.name, target=target, shared=1
        )
        parameters = list(_parameters(source))
        if len(parameters) != len(program.parameters):
            raise NotImplementedError(
                f"{self.name}: softnpu does not implement tensor descriptors as arguments."
            )
        try:
            analysis.check_limits(self.name, program)
        except RuntimeError as error:
            raise MLIRCompilationError(str(error)) from None
        analysis.mark_discarded_lanes(program)
        self._paths = [path for _, path in parameters]
        written = analysis.written_parameters(program)
        self.written_parameters = list(
            itertools.compress((name for name, _ in parameters), written)
        )
        self._kernel = _C.TritonKernel(
            self.name,
            [name for name, _ in parameters],
            written,
            [(type.dtype, type.shape) for type in program.types],
            [*program.instructions],
        )

    def launch_metadata(self, grid: Any, stream: Any, *arguments: Any) -> None:
        """Triton's launch hooks are for its GPU profiler, and are not called."""

    def run(self, x: Any, y: Any, z: Any, *arguments: Any) -> None:
        # The stream, function, two kinds of metadata and two hooks come first.
        self._launch((x, y, z), arguments[6:])

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        def launch(*arguments: Any, stream: int | None = None) -> None:
            if stream not in (None, driver.active.get_current_stream()):
                raise NotImplementedError("softnpu implements only the current `stream` here.")
            self._launch((*grid, 1, 1), arguments)

        return launch

    def _launch(self, grid: Sequence[Any], arguments: Sequence[Any]) -> None:
        x, y, z = map(operator.index, grid[:3])
        self._kernel.launch((x, y, z), [_argument_at(arguments, path) for path in self._paths])

    def _init_handles(self) -> None:
        """There is no binary to load."""
