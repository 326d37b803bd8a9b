"""Spoils one argument of a valid call at a time, and judges what the operator does with it."""

import math
import random
import re
import warnings
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from operator_samples import declared, overload_named

UNBOUNDED, SIZES, MAY_BE_NEGATIVE, OPEN_ENDED = map(
    declared, ("UNBOUNDED", "SIZES", "MAY_BE_NEGATIVE", "OPEN_ENDED")
)
ON_HOST, SIZED_BY_DATA = declared("ON_HOST"), declared("SIZED_BY_DATA")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)
INTEGERS = (torch.int8, torch.uint8, torch.int32, torch.int64)


@dataclass
class Change:
    label: str
    value: object
    # It is wrong whatever the other arguments are, so the error must name this very argument. Any
    # other change only conflicts with its neighbours, and the error may name either side.
    wrong_alone: bool = False
    # It holds the same numbers, so a call that is accepted must compute the same.
    keeps_meaning: bool = False
    # If the call is accepted, the argument must not have mattered.
    is_nonsense: bool = False


def tensor_changes(name, tensor, chance):
    shape = list(tensor.shape)
    axis = chance.randrange(max(len(shape), 1))
    yield Change("empty", tensor.new_empty(0))
    yield Change("a scalar", tensor.flatten()[0])
    yield Change("rank 9", tensor.reshape([1] * (9 - len(shape)) + shape), keeps_meaning=True)
    yield Change("one more axis", tensor.unsqueeze(chance.choice([0, -1])))
    yield Change("flat", tensor.flatten())
    yield Change("complex", tensor.to(torch.complex64), keeps_meaning=True)
    dtype = chance.choice([one for one in (*FLOATS, *INTEGERS, torch.bool) if one != tensor.dtype])
    yield Change(str(dtype), tensor.to(dtype))
    strided = torch.stack([tensor, torch.zeros_like(tensor)], -1)
    yield Change("strided", lambda: strided.npu()[..., 0], keeps_meaning=True)
    if shape:
        yield Change(f"axis {axis} empty", tensor.narrow(axis, 0, 0))
        yield Change(f"axis {axis} of 1", tensor.narrow(axis, 0, 1))
        yield Change(f"axis {axis} longer", torch.cat([tensor, tensor.narrow(axis, 0, 1)], axis))
    if tensor.dtype in (torch.int32, torch.int64) and not re.search("bias|zero|x2", name):
        for number in (2**31 - 1, -(2**31), chance.choice([1000, -1000])):
            spoilt = tensor.clone(memory_format=torch.contiguous_format)
            spoilt.view(-1)[chance.randrange(tensor.numel())] = number
            wrong = name not in UNBOUNDED and (number > 0 or name not in MAY_BE_NEGATIVE)
            yield Change(f"holds {number}", spoilt, wrong_alone=wrong, is_nonsense=wrong)


def changes(parameter, value, chance):
    name, kind = parameter.name, str(parameter.type)
    optional = kind.startswith("Optional")
    kind = kind[len("Optional[") : -1] if optional else kind
    if value is not None and (optional or kind == "Tensor"):
        yield Change("None", None, wrong_alone=not optional)
    # A size must be either modest or more than any device holds, or the call would really run.
    extremes = (
        2**63 - 1,
        -(2**63),
        2**45 if name in SIZES else 2**31,
        chance.choice([1000, -1000]),
    )
    wrong = name not in UNBOUNDED | SIZES
    if value is None and "Tensor" in kind:
        for shape, dtype in (([0], FLOATS), ([1], FLOATS), ([2, 2], INTEGERS)):
            tensor = torch.ones(shape, dtype=chance.choice(dtype))
            yield Change(f"{tensor.dtype} {shape}", tensor if kind == "Tensor" else [tensor])
    elif kind == "Tensor":
        yield from tensor_changes(name, value, chance)
    elif kind == "List[Tensor]":
        yield Change("no tensors", [])
        tensors = list(value)
        yield Change("one more tensor", [*tensors, tensors[0]])
        for change in tensor_changes(name, tensors[0], chance):
            change.value = [change.value, *tensors[1:]]
            yield change
    elif kind == "int":
        yield from (Change(str(number), number) for number in (0, -1, chance.randrange(1, 10)))
        yield from (Change(str(number), number, is_nonsense=wrong) for number in extremes)
    elif kind == "List[int]":
        numbers = list(value or [1])
        yield from (Change(str(one), one) for one in ([], [*numbers, 1], numbers[1:]))
        for number in extremes:
            spoilt = list(numbers)
            spoilt[chance.randrange(len(numbers))] = number
            yield Change(str(spoilt), spoilt, is_nonsense=wrong)
    elif kind in ("float", "number"):
        yield from (Change(str(one), one) for one in (0.0, -1.0, 2.0, math.inf, math.nan))
    elif kind == "str":
        yield Change("nonsense", "nonsense", wrong_alone=True, is_nonsense=True)
        yield Change("empty", "")
    elif kind == "bool":
        yield Change("flipped", not value)
    elif kind != "Generator":
        assert kind == "List[bool]", kind
        yield from (Change(str(one), one) for one in ([], [False], [True] * 3))


def _copies(arguments, device):
    """A callable stands for a device tensor that a plain copy would not preserve."""

    def placed(value, where):
        if isinstance(value, list):
            return [placed(one, where) for one in value]
        if callable(value):
            return value().to(where)
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(where, copy=True), value)

    return {
        name: placed(value, "cpu" if name in ON_HOST else device)
        for name, value in arguments.items()
    }


def run(overload, arguments):
    """All that the call returns or writes, on the host. The device's results are then scribbled on,
    so that a later call that leaves part of the same memory unwritten gives something else."""
    given = _copies(arguments, "npu")
    torch.npu.manual_seed(1)
    try:
        results = tree_leaves(overload(**given))
    finally:
        torch.npu.synchronize()
    written = [given.get(one.name) for one in overload._schema.arguments if one.alias_info]
    values = tree_map_only(torch.Tensor, torch.Tensor.cpu, results + tree_leaves(written))
    for result in results:
        if isinstance(result, torch.Tensor):
            result.fill_(random.choice([1, 77]))
    return values


def _same(ours, theirs, tolerance=0.0):
    def close(one, other):
        if not isinstance(one, torch.Tensor) or not isinstance(other, torch.Tensor):
            return one is other or one == other
        one, other = (x.flatten().to(torch.complex128) for x in (one, other))
        return one.shape == other.shape and torch.allclose(one, other, tolerance, tolerance, True)

    return len(ours) == len(theirs) and all(map(close, ours, theirs))


def _forms(values):
    return [(one.shape, one.dtype) for one in values if isinstance(one, torch.Tensor)]


def _judge_error(overload, name, change, error):
    if isinstance(error, torch.OutOfMemoryError):
        return None if name in SIZES else "ran out of memory"
    text = str(error)
    blamed = [name] if change.wrong_alone else [one.name for one in overload._schema.arguments]
    own = re.search(r"ERR\d{5}|507035", text) and "INTERNAL ASSERT" not in text
    # Words such as "input" also occur in PyTorch's messages, which know nothing of this call.
    named = re.search(rf"(?<![\w:])({'|'.join(blamed)})\b", text)
    if own and named and (change.label != "strided" or "contiguous" in text):
        return None
    return f"raised {text[:200]!r}"


def _judge_result(overload, arguments, change, values, usual, has_kernel):
    if change.wrong_alone and change.value is None:
        return "was accepted"
    if has_kernel and not _same(run(overload, arguments), values):
        return "left part of a result unwritten"
    if has_kernel and change.keeps_meaning and not _same(values, usual, 2e-3):
        return "changed the result"
    if has_kernel and change.is_nonsense and not _same(values, usual):
        return "was accepted, and changed the result"
    if "hcom" not in arguments and overload.name() not in SIZED_BY_DATA:
        fakes = _forms(tree_leaves(overload(**_copies(arguments, "meta"))))
        if fakes != _forms(values)[: len(fakes)]:
            return "has other shapes on fake tensors"
    return None


def failures(name, samples, seed):
    """One line for each spoilt call that ended in neither a clear error nor a sound result."""
    overload, chance, found = overload_named(name), random.Random(f"{name} {seed}"), []
    has_kernel = not re.search("_workspace|_infer_output", name)
    with warnings.catch_warnings(action="ignore"):
        for number, sample in enumerate(samples):
            usual = run(overload, sample)
            for parameter in overload._schema.arguments:
                value = sample.get(parameter.name, parameter.default_value)
                for change in changes(parameter, value, chance):
                    change.is_nonsense &= (name, parameter.name) not in OPEN_ENDED
                    arguments = sample | {parameter.name: change.value}
                    try:
                        values = run(overload, arguments)
                    except (RuntimeError, IndexError, ValueError, TypeError) as error:
                        verdict = _judge_error(overload, parameter.name, change, error)
                    else:
                        judged = (change, values, usual, has_kernel)
                        verdict = _judge_result(overload, arguments, *judged)
                    if verdict:
                        found.append(f"{name} #{number} {parameter.name} {change.label}: {verdict}")
            assert not has_kernel or _same(run(overload, sample), usual), "the device is damaged"
    return found
