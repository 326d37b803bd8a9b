"""Runs an operator on DTensors where `register_sharding` cannot express its rule."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_npu._errors import not_supported
from torch_npu.distributed.tensor._sharding import HANDLERS, Rule, Sharding, by_name, overloads

Arguments = dict[str, Any]


def _tensors(arguments: Arguments) -> Iterator[tuple[str, torch.Tensor]]:
    for name, value in arguments.items():
        yield from ((name, one) for one in tree_leaves(value) if isinstance(one, torch.Tensor))


def _placements(tensor: torch.Tensor, mesh: DeviceMesh) -> Sequence[Placement]:
    """As upstream's attention does, this takes a plain tensor, such as a mask, as replicated."""
    return tensor.placements if isinstance(tensor, DTensor) else [Replicate()] * mesh.ndim


def _splits_evenly(tensor: torch.Tensor, placements: list[Placement], mesh: DeviceMesh) -> bool:
    parts = [1] * tensor.ndim
    for axis, placement in enumerate(placements):
        if isinstance(placement, Shard):
            parts[placement.dim] *= mesh.size(axis)
    return all(size % count == 0 for size, count in zip(tensor.shape, parts, strict=True))


def _choose(
    shardings: list[Sharding], arguments: Arguments, written: list[str], mesh: DeviceMesh
) -> list[Sharding] | None:
    """For each axis of the mesh, the first of the shardings that send the fewest elements."""
    chosen: list[Sharding] = []

    def elements_sent(sharding: Sharding) -> float:
        total = 0
        for name, tensor in _tensors(arguments):
            now, wanted = _placements(tensor, mesh)[len(chosen)], sharding.of_argument(name)
            if name in written and now != wanted:
                return math.inf
            # The shape of a new result follows from one rank's part only if all parts are equal.
            placements = [one.of_argument(name) for one in (*chosen, sharding)]
            if not written and not _splits_evenly(tensor, placements, mesh):
                return math.inf
            total += 0 if now == wanted or now.is_replicate() else tensor.numel()
        return total

    for _ in range(mesh.ndim):
        best = min(shardings, key=elements_sent)
        if elements_sent(best) == math.inf:
            return None
        chosen.append(best)
    return chosen


def _own_part(tensor: torch.Tensor, placements: list[Placement], mesh: DeviceMesh) -> torch.Tensor:
    if list(_placements(tensor, mesh)) != placements:
        tensor = tensor.detach()  # Autograd has recorded the whole call already.
        whole = tensor if isinstance(tensor, DTensor) else DTensor.from_local(tensor, mesh)
        tensor = whole.redistribute(mesh, placements)
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def _joined(part: torch.Tensor, placements: list[Placement], mesh: DeviceMesh) -> torch.Tensor:
    """A result on the host, such as a seed, stays a plain tensor."""
    if part.device.type != mesh.device_type:
        return part
    return DTensor.from_local(part, mesh, placements)


def _use_local_heads(arguments: Arguments) -> None:
    """Attention is told its number of heads, of which a rank may hold only some."""
    if "head_num" in arguments and "N" in (layout := arguments["input_layout"].upper()):
        arguments["head_num"] = arguments["query"].size(layout.index("N"))


@torch.no_grad()
def _run(rule: Rule, may_replicate: bool, operator: Any, args: Any, kwargs: Any) -> Any:
    call, parameters = by_name(operator, args, kwargs), operator._schema.arguments
    given = {one.name: getattr(call, one.name) for one in parameters[: len(args)]} | kwargs
    written = [one.name for one in parameters if one.alias_info and one.alias_info.is_write]
    mesh, *others = {one.device_mesh for _, one in _tensors(given) if isinstance(one, DTensor)}
    if others or mesh.get_coordinate() is None:
        raise not_supported(f"{operator} needs all DTensors on one mesh, which includes this rank.")
    shardings = [*([Sharding()] if may_replicate else []), *rule(call)]
    if (chosen := _choose(shardings, given, written, mesh)) is None:
        raise not_supported(
            f"No sharding of {operator} splits its arguments evenly and leaves those that it "
            "writes as they are."
        )

    local = {}
    for name, value in given.items():
        placements = [sharding.of_argument(name) for sharding in chosen]
        part = functools.partial(_own_part, placements=placements, mesh=mesh)
        local[name] = tree_map_only(torch.Tensor, part, value)
    if "query" in local and local["query"].shape != call.query.shape:
        _use_local_heads(local)
    results = operator(*list(local.values())[: len(args)], **{key: local[key] for key in kwargs})

    if written:
        last = given[written[-1]]
        return tuple(last) if isinstance(results, tuple) else last
    joined = []
    for index, result in enumerate(results if isinstance(results, tuple) else [results]):
        placements = [sharding.of_result(index) for sharding in chosen]
        join = functools.partial(_joined, placements=placements, mesh=mesh)
        joined.append(tree_map_only(torch.Tensor, join, result))
    return tuple(joined) if isinstance(results, tuple) else joined[0]


def handled(*names: str) -> Callable[[Rule], Rule]:
    """Registers a rule whose shardings this module chooses among."""

    def register(rule: Rule) -> Rule:
        for operator in overloads(names):
            HANDLERS[operator] = functools.partial(_run, rule, True)
        return rule

    return register


_library = torch.library.Library("npu", "IMPL")


def _before_decomposing(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    if any(isinstance(one, DTensor) for one in (*args, *kwargs.values())):
        return HANDLERS[operator](operator, args, kwargs)
    return operator.decompose(*args, **kwargs)


def handled_collective(name: str) -> Callable[[Rule], Rule]:
    """Like `handled`, for an operator that communicates and so cannot be replicated.

    Such an operator is made of others, and autograd would take it apart before DTensor saw it.
    """

    def register(rule: Rule) -> Rule:
        for operator in overloads([name]):
            HANDLERS[operator] = functools.partial(_run, rule, False)
            kernel = functools.partial(_before_decomposing, operator)
            _library.impl(operator, kernel, "AutogradPrivateUse1")
        return rule

    return register
