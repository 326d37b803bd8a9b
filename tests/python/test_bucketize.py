import itertools

import pytest
import torch

import softnpu
from helpers import names, run_python

DTYPES = [
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.uint8,
    torch.int32,
    torch.int64,
]


def assert_as_on_cpu(values, boundaries):
    for right, out_int32 in itertools.product([False, True], repeat=2):
        options = {"right": right, "out_int32": out_int32}
        expected = torch.bucketize(values.contiguous(), boundaries.contiguous(), **options)
        actual = torch.bucketize(values.npu(), boundaries.npu(), **options)
        torch.testing.assert_close(actual.cpu(), expected)


@pytest.mark.parametrize("count", [1, 2, 15, 16, 17, 33, 1000, 70000])
@pytest.mark.parametrize("dtype", DTYPES)
def test_ties_and_duplicates(isa, dtype, count):
    boundaries = (torch.rand(count) * 200).to(dtype).sort().values
    values = torch.cat([(torch.rand(3001) * 220).to(dtype), boundaries[:: max(1, count // 99)]])
    assert_as_on_cpu(values, boundaries)


@pytest.mark.parametrize(("dtype", "other"), list(itertools.permutations(DTYPES, 2)))
def test_mixed_dtypes(dtype, other):
    assert_as_on_cpu((torch.rand(7, 43) * 99).to(dtype), torch.linspace(0, 99, 41).to(other))


@pytest.mark.parametrize(
    "boundaries",
    [[-torch.inf, -0.0, 0.0, torch.inf], [0, 1, torch.nan], [torch.nan], [3, 1, 2, 0.0], []],
)
def test_special_values(isa, boundaries):
    values = torch.tensor([torch.nan, torch.inf, -torch.inf, 0.0, -0.0, 1.5] * 11)
    assert_as_on_cpu(values, torch.tensor(boundaries))


def test_large_integers_keep_every_bit(isa):
    assert_as_on_cpu(2**62 + torch.arange(-40, 40), 2**62 + torch.arange(-30, 30, 3))


@pytest.mark.filterwarnings("ignore:.*non-contiguous")
def test_other_forms():
    values, boundaries = torch.randn(30, 20), torch.linspace(-2, 2, 18)
    expected = torch.bucketize(values.T.contiguous(), boundaries[::2].contiguous())
    strided = values.npu().T, boundaries.npu()[::2]
    for out in (torch.empty(0), torch.empty(20, 30), torch.empty(30, 20).T):
        assert torch.equal(torch.bucketize(*strided, out=out.long().npu()).cpu(), expected)
    assert torch.equal(torch.searchsorted(strided[1], strided[0], side="left").cpu(), expected)
    assert torch.bucketize(0.3, boundaries.npu()).item() == torch.bucketize(0.3, boundaries).item()
    assert_as_on_cpu(torch.empty(0, 3), boundaries)


def test_boundaries_must_be_a_vector():
    with pytest.raises(
        RuntimeError, match=r"boundaries tensor must be 1 dimension, but got dim\(2\)"
    ):
        torch.bucketize(torch.ones(3).npu(), torch.ones(2, 2).npu())


def test_older_chips_search():
    values = torch.arange(4.0).npu()
    with softnpu.trace() as tasks:
        torch.bucketize(values, values)
        torch.bucketize(1.0, values)
        torch.searchsorted(values, values)
    assert names(tasks) == ["aclnnSearchSorted", "aclnnSearchSorteds", "aclnnSearchSorted"]


@pytest.mark.parametrize(
    ("missing", "first"),
    [("", "aclnnBucketize"), ("aclnnAdd, aclnnBucketize", "aclnnSearchSorted")],
)
def test_routes_on_the_950(missing, first):
    program = """
        import softnpu, torch
        single, double = torch.arange(4.0).npu(), torch.arange(4.0).double().npu()
        with softnpu.trace() as tasks:
            for pair in (single, single), (double, single), (single, double), (1, single):
                torch.bucketize(*pair)
        print(*(task.name for task in tasks))
    """
    done = run_python(program, SOFTNPU_SOC="Ascend950PR_9599", SOFTNPU_MISSING_OPS=missing)
    assert done.stdout.split() == [first, *["aclnnSearchSorted"] * 2, "aclnnSearchSorteds"]
