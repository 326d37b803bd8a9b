"""What can be told about a lowered program before it runs."""

from collections import defaultdict

from softnpu.triton.lowering import NO_RESULT, Program
from torch_npu import _C

_WRITES = ("store", "atomic", "compare_and_swap")
_MOVES = ("constant", "copy", "view", "insert", "select", "load", "store", "cast", "bitcast")


def written_parameters(program: Program) -> list[bool]:
    """For each parameter, whether a pointer that is written through may be computed from it."""
    sources: dict[int, list[int]] = defaultdict(list)
    for instruction in program.instructions:
        if instruction.name != "load":
            sources[instruction.result] += instruction.operands
    pending = [one.operands[0] for one in program.instructions if one.name in _WRITES]
    reached = set()
    while pending:
        if (register := pending.pop()) not in reached:
            reached.add(register)
            pending += sources[register]
    return [parameter in reached for parameter in program.parameters]


def check_limits(name: str, program: Program) -> None:
    """Applies the rules for kernels that the vendor's compiler refuses."""
    has_dot = any(instruction.name == "dot" for instruction in program.instructions)
    for instruction in program.instructions:
        registers = [instruction.result] * (instruction.result != NO_RESULT) + instruction.operands
        types = [program.types[register] for register in registers]
        if instruction.name not in _MOVES and any(type.dtype == "fp64" for type in types):
            _C.report_triton_float64(name, instruction.location)
        # The buffer's real use depends on the compiler, so only a tile that is too large by itself
        # is refused. A dot's matrices lie in other buffers.
        if instruction.name in ("load", "store") and not (has_dot and len(types[-1].shape) > 1):
            size = types[-1].lanes * types[-1].element_bytes
            if size > _C.chip().unified_buffer:
                _C.report_triton_tile(name, instruction.location, size)
