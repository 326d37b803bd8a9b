"""Every operator in PyTorch's OpInfo list gives the same bits whenever its task runs."""

import functools
import pathlib
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import opinfo
from helpers import captured, run_python

# A capture must refuse some samples of these, and no sample of any other operator.
SHAPES_NEED_DATA = {
    "__getitem__", "argwhere", "bincount", "combinations", "histogramdd", "index_put",
    "linalg.lstsq", "linalg.lstsq.grad_oriented", "masked_select", "nn.functional.one_hot",
    "nonzero", "repeat_interleave", "to_sparse", "unique", "unique_consecutive",
}  # fmt: skip
# PyTorch's own code for these reads a value on the host, on any device, to return or check it.
READ_ON_THE_HOST = {
    "allclose", "corrcoef", "cov", "equal", "item", "linalg.cholesky", "linalg.inv",
    "linalg.ldl_factor", "linalg.lu_factor", "linalg.matrix_power", "linalg.solve",
    "linalg.tensorinv", "linalg.tensorsolve", "linspace.tensor_overload",
    "logspace.tensor_overload", "narrow", "nn.functional.ctc_loss",
    "nn.functional.gaussian_nll_loss",
}  # fmt: skip
# PyTorch's Python code for these calls torch.tensor, which copies from the host and waits.
COPY_FROM_THE_HOST = {
    "unravel_index",
    *(f"signal.windows.{name}" for name in [
        "blackman", "general_cosine", "general_hamming", "hamming", "hann", "kaiser", "nuttall",
    ]),
    *(f"masked.{name}" for name in [
        "amax", "amin", "argmax", "argmin", "cumprod", "cumsum", "log_softmax", "logaddexp",
        "logsumexp", "mean", "median", "norm", "prod", "softmax", "softmin", "std", "sum", "var",
    ]),
}  # fmt: skip
REFUSED_UNDER_CAPTURE = SHAPES_NEED_DATA | READ_ON_THE_HOST | COPY_FROM_THE_HOST

QUICK = (torch.float32, 2)
SWEEPS = [
    pytest.param(*QUICK, id="quick"),
    *(
        pytest.param(dtype, limit, id=str(dtype), marks=pytest.mark.full)
        for dtype, limit in [(torch.float32, 30), (torch.bfloat16, 6), (torch.int64, 6)]
    ),
]


def operators(dtype):
    every = {opinfo.full_name(op): op for op in opinfo.operators(dtype, random=True)}
    return {name: op for name, op in every.items() if name not in opinfo.COMPRESSED_SPARSE}


def on_host(results):
    return tree_leaves(tree_map_only(torch.Tensor, torch.Tensor.cpu, results))


def seeded_call(op, sample, function=None):
    # OpInfo seeds the generator inside some calls, which a capture refuses. Seed before instead.
    torch.npu.manual_seed(1)
    with mock.patch(
        "torch.testing._internal.common_methods_invocations.wrapper_set_seed",
        lambda op, *args, **kwargs: op(*args, **kwargs),
    ):
        return on_host(opinfo.call(op, "npu", sample, function)[0])


def results_of(op, dtype, limit):
    return [seeded_call(op, sample) for sample in opinfo.samples(op, dtype, limit)]


def save_all_results(dtype, limit, path):
    torch.save({name: results_of(op, dtype, limit) for name, op in operators(dtype).items()}, path)


def assert_identical(actual, expected, name):
    torch.testing.assert_close(
        actual, expected, rtol=0, atol=0, equal_nan=True, msg=lambda text: f"{name}: {text}"
    )


@pytest.mark.parametrize(("dtype", "limit"), SWEEPS)
def test_lazy_schedule(dtype, limit, tmp_path):
    def results_under(schedule):
        path = tmp_path / f"{schedule}.pt"
        run_python(
            f"""
            import torch, {__name__} as sweep
            sweep.save_all_results({dtype}, {limit}, {str(path)!r})
            """,
            timeout=900,
            SOFTNPU_SCHEDULE=schedule,
            PYTHONPATH=str(pathlib.Path(__file__).parent),
            PYTHONHASHSEED="0",  # Some operators' samples come in the order of a set of strings.
        )
        return torch.load(path)

    with ThreadPoolExecutor() as pool:
        eager, lazy = pool.map(results_under, ["eager", "lazy"])
    for name in operators(dtype):
        assert_identical(lazy[name], eager[name], name)


def replayed(op, *args, **kwargs):
    graph, results = captured(lambda: op(*args, **kwargs))
    graph.replay()
    return results


def is_refused(name, op, dtype, limit):
    """Compares each sample that can be captured, and says whether any could not be."""
    refused = False
    for sample in opinfo.samples(op, dtype, limit):
        expected = seeded_call(op, sample)
        try:
            actual = seeded_call(op, sample, functools.partial(replayed, op))
        except RuntimeError as error:
            if "107027" not in str(error):
                raise
            refused = True
        else:
            assert_identical(actual, expected, name)
    return refused


@pytest.mark.parametrize(("dtype", "limit"), SWEEPS)
def test_replay(dtype, limit):
    refused = {name for name, op in operators(dtype).items() if is_refused(name, op, dtype, limit)}
    assert refused <= REFUSED_UNDER_CAPTURE
    if dtype == torch.float32 and limit > QUICK[1]:
        assert refused == REFUSED_UNDER_CAPTURE & operators(dtype).keys()
