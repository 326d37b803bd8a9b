"""What a rule says, and how it reaches PyTorch.

A rule takes an operator's arguments by name. It yields each way to share the work out along one
axis of a mesh. Replicating everything is one more way, which goes without saying.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Placement, Replicate


class Sharding:
    """The placements of the results, in order, and of the arguments, by name.

    What is left out is replicated. The placement of a list holds for each of its tensors.
    """

    def __init__(self, /, *results: Placement, **arguments: Placement) -> None:
        self._results, self._arguments = results, arguments

    def of_result(self, index: int) -> Placement:
        return self._results[index] if index < len(self._results) else Replicate()

    def of_argument(self, name: str) -> Placement:
        return self._arguments.get(name, Replicate())


Rule = Callable[[Any], Iterable[Sharding]]

# PyTorch calls these in place of its own dispatch. It has no public way to add one.
HANDLERS: dict[Any, Callable[..., Any]] = DTensor._op_dispatcher._custom_op_handlers


def overloads(names: Sequence[str]) -> Iterator[Any]:
    """The operators with names such as "npu_swiglu" or "npu::npu_apply_adam_w.out".

    A rule may also name an operator of the vendor's that softnpu lacks.
    """
    for name in names:
        space, _, rest = name.rpartition("::")
        space, (packet, _, overload) = space or "npu", rest.partition(".")
        schemas = torch._C._jit_get_schemas_for_operator(f"{space}::{packet}")
        if any(schema.overload_name == overload for schema in schemas):
            yield getattr(getattr(getattr(torch.ops, space), packet), overload or "default")


def by_name(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> SimpleNamespace:
    """All of the call's arguments, with defaults for those that it does not give."""
    defaults = {one.name: one.default_value for one in operator._schema.arguments}
    return SimpleNamespace(**defaults | dict(zip(defaults, args, strict=False)) | kwargs)


def _as_pytorch_expects(operator: Any, rule: Rule, *args: Any) -> list[Any]:
    call, results = by_name(operator, args, {}), range(len(operator._schema.returns))
    return [
        (
            [sharding.of_result(index) for index in results],
            [
                sharding.of_argument(name) if hasattr(value, "placements") else None
                for name, value in vars(call).items()
            ],
        )
        for sharding in (Sharding(), *rule(call))
    ]


def _register_and_call(rule: Rule, operator: Any, args: Any, kwargs: Any) -> Any:
    # This import reaches the compiler, which may itself be what is importing DTensor. So it waits
    # for the operator's first call.
    from torch.distributed.tensor.experimental import register_sharding

    # A rule that the program has registered in the meantime stays.
    if operator not in DTensor._op_dispatcher.sharding_propagator.op_strategy_funcs:
        register_sharding(operator)(functools.partial(_as_pytorch_expects, operator, rule))
    HANDLERS.pop(operator, None)
    return operator(*args, **kwargs)


def planned(*names: str) -> Callable[[Rule], Rule]:
    """Gives a rule to `register_sharding`, so that PyTorch chooses among its shardings.

    In all supported versions that works only if the tensors are positional and not in lists, all
    results are tensors, and only shapes and integers decide. Other rules are `handled`.
    """

    def register(rule: Rule) -> Rule:
        for operator in overloads(names):
            HANDLERS[operator] = functools.partial(_register_and_call, rule)
        return rule

    return register
