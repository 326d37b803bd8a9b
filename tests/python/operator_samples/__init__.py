"""Small valid calls of every vendor operator. Between them they use every argument.

Each module of this package covers a family. Its `samples()` yields pairs of an overload's name and
keyword arguments with CPU tensors; `collective_samples(hcom)` does so for operators that
communicate, in a group of two ranks. Where an extreme number is valid, the module says so in a set:

UNBOUNDED: arguments for which any number is meaningful, such as reaches, limits and seeds.
SIZES: arguments that set the size of a result, so that a large one is right if it fits in memory.
MAY_BE_NEGATIVE: index tensors in which a number below zero is padding.
OPEN_ENDED: (operator, argument) for indices whose limit the operator is not told.

ON_HOST holds the names of tensor arguments that the chip takes only from the CPU.
SIZED_BY_DATA holds the qualified names of overloads that cannot run on fake tensors.
"""

import importlib
import pkgutil

import torch

from formulas import randn

HALF, FLOAT, LONG = torch.float16, torch.float32, torch.int64


def floats(*shape):
    return randn(*shape, dtype=FLOAT)


def triangle():
    return torch.ones(2048, 2048, dtype=torch.bool).triu(1)


def overload_named(name):
    """Takes "npu_grouped_matmul.List", or the same with a namespace."""
    qualified, _, overload = name.partition(".")
    space, _, operator = qualified.rpartition("::")
    for candidate in [space] if space else ["npu", "atb"]:
        if hasattr(getattr(torch.ops, candidate), operator):
            return getattr(getattr(getattr(torch.ops, candidate), operator), overload or "default")
    raise LookupError(name)


def _families():
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    return [importlib.import_module(f"{__name__}.{name}") for name in names]


def declared(set_name):
    """The union of the families' sets of this name."""
    return set().union(*(getattr(family, set_name, ()) for family in _families()))


def _collected(function_name, *arguments):
    samples = {}
    with torch.random.fork_rng(devices=[]):
        for family in _families():
            torch.default_generator.manual_seed(0)
            if generate := getattr(family, function_name, None):
                for name, sample in generate(*arguments):
                    samples.setdefault(name, []).append(sample)
    return samples


def local_samples():
    return _collected("samples")


def collective_samples(hcom):
    return _collected("collective_samples", hcom)
