"""Compares the device with the CPU on PyTorch's OpInfo samples."""

import itertools
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

UNINITIALISED = {
    "empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided",
}  # fmt: skip
# The device's random numbers are not the CPU's.
RANDOM = {
    "bernoulli", "cauchy", "exponential", "geometric", "log_normal", "multinomial", "normal",
    "rand_like", "randint", "randint_like", "randn", "randn_like", "uniform", "pca_lowrank",
    "svd_lowrank", "nn.functional.dropout", "nn.functional.dropout2d", "nn.functional.dropout3d",
    "nn.functional.alpha_dropout", "nn.functional.feature_alpha_dropout", "nn.functional.rrelu",
    "nn.functional.fractional_max_pool2d", "nn.functional.fractional_max_pool3d",
}  # fmt: skip
# The chip refuses these with memory_format=channels_last.
CASTS = {
    "bfloat16", "bool", "byte", "cdouble", "cfloat", "chalf", "char", "double", "float", "half",
    "int", "long", "short",
}  # fmt: skip
# These need a sparse layout that the device does not have.
COMPRESSED_SPARSE = {"sparse.sampled_addmm", "sparse.mm.reduce"}


def full_name(op):
    return f"{op.name}.{op.variant_test_name}" if op.variant_test_name else op.name


def operators(dtype, random=False):
    # The jiterator's operators are CUDA's alone, whatever their entries say.
    runnable = (op for op in op_db if not op.name.startswith("jiterator"))
    left_out = UNINITIALISED if random else UNINITIALISED | RANDOM
    return [op for op in runnable if op.supports_dtype(dtype, "cpu") and op.name not in left_out]


def samples(op, dtype, limit, requires_grad=False):
    torch.manual_seed(0)
    found = op.sample_inputs("cpu", dtype, requires_grad=requires_grad)
    found = [sample for sample in found if not sample.kwargs.get("dropout_p")]
    if op.name == "nn.functional.multi_head_attention_forward":
        found = [sample for sample in found if not sample.args[9]]  # Its dropout_p.
    if op.name in CASTS:
        found = [s for s in found if s.kwargs.get("memory_format") != torch.channels_last]
    step = max(1, len(found) // limit)
    return [((s.input, *s.args), s.kwargs) for s in itertools.islice(found, 0, None, step)]


def copy_to(device, tree):
    """Copies whole storages, so that strides, offsets and gaps survive."""

    def copy(value):
        if isinstance(value, str | torch.device) and value in ("cpu", torch.device("cpu")):
            return device
        if not isinstance(value, torch.Tensor):
            return value
        if value.layout != torch.strided or value.is_conj() or value.is_neg():
            return value.detach().to(device).requires_grad_(value.requires_grad)
        storage = value.untyped_storage().clone().to(device=device)
        view = torch.empty(0, dtype=value.dtype, device=device)
        view.set_(storage, value.storage_offset(), value.shape, value.stride())
        return view.requires_grad_(value.requires_grad)

    return tree_map(copy, tree, is_leaf=lambda value: isinstance(value, torch.Size))


def call(op, device, sample, function=None):
    args, kwargs = copy_to(device, sample)
    if op.name == "tensor_split":  # Its split points must stay on the CPU, on any device.
        args = (args[0], *sample[0][1:])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return (function or op)(*args, **kwargs), tree_leaves((args, kwargs))


def assert_same(actual, expected):
    actual, expected = tree_leaves(actual), tree_leaves(expected)
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs or (ours != ours and theirs != theirs)
            continue
        # Where the CPU rounds at each step and the device once, they differ by a few steps.
        tolerance = {torch.float16: 2e-2, torch.bfloat16: 1e-1}.get(theirs.dtype, 1e-4)
        if not (theirs.is_floating_point() or theirs.is_complex()):
            tolerance = 0
        torch.testing.assert_close(
            ours.cpu(), theirs, rtol=tolerance, atol=tolerance, equal_nan=True
        )
