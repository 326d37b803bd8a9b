"""A view of a tensor in a private format costs, and touches, only its own elements."""

import random

import pytest
import torch

from helpers import held_stream, run_python
from test_formats import CASES, arranged, physical
from torch_npu import Format, npu_format_cast

pytestmark = pytest.mark.usefixtures("internal_formats")


def random_view(tensor, seed):
    choose = random.Random(seed)
    if choose.random() < 0.3:
        tensor = tensor.flatten(choose.randrange(tensor.dim()))
    if choose.random() < 0.3:
        tensor = tensor.view(torch.int8)
    starts = [choose.randrange(size) if choose.random() < 0.5 else 0 for size in tensor.shape]
    tensor = tensor[tuple(slice(start, None, choose.choice([1, 1, 2, 17])) for start in starts)]
    return tensor.permute(choose.sample(range(tensor.dim()), tensor.dim()))


@pytest.mark.parametrize(
    ("layout", "shape"),
    [*CASES, (Format.FRACTAL_NZ, (2, 19, 1)), (Format.NC1HWC0, (3, 19, 1, 1))],
)
def test_random_views_read_and_write_their_own_elements(layout, shape):
    host = torch.randint(1, 30000, shape, dtype=torch.int16)
    tensor = npu_format_cast(host.npu(), layout)
    for seed in range(25):
        expected, actual = random_view(host, seed), random_view(tensor, seed)
        assert torch.equal(actual.cpu(), expected), seed
        values = torch.randint_like(expected, 100)
        expected.copy_(values) if seed % 2 else expected.add_(values)
        actual.copy_(values) if seed % 2 else actual.add_(values.npu())
        assert torch.equal(physical(tensor), arranged(host, layout).flatten()), seed


def index(tensor, *places):
    return torch.tensor(places, device=tensor.device)


def rows_for(tensor, *leading):
    sizes = (*leading, tensor.shape[-1])
    return torch.arange(torch.Size(sizes).numel(), dtype=tensor.dtype).view(sizes).to(tensor.device)


ROW_OPERATIONS = {
    "assign": lambda x: x[1, 3].copy_(rows_for(x)),
    "add": lambda x: x[1, 3].add_(x[0, 4]),
    "broadcast": lambda x: x[1, 3].expand(2, -1) + 1,
    "index": lambda x: x[index(x, 1, 0), index(x, 3, -1)],
    "index_select": lambda x: x[1].index_select(-2, index(x, 5, 2)),
    "index_put": lambda x: x.index_put_((index(x, 1, 0), index(x, 3, -1)), rows_for(x, 2)),
    "accumulate": lambda x: x[1].index_put_((index(x, 3, 3),), rows_for(x), accumulate=True),
    "put_number": lambda x: x[:, 2:].__setitem__((slice(None), index(x, 3)), 7),
    "index_copy": lambda x: x.index_copy_(1, index(x, 4), rows_for(x, 2, 1)),
    "index_add": lambda x: x[0].index_add_(0, index(x, 4, 4), rows_for(x, 2), alpha=2),
}
OTHER_OPERATIONS = {
    "index_fill": lambda x: x.index_fill_(1, index(x, 4), 3),
    "columns": lambda x: x.index_fill_(-1, index(x, 4), 3),
    "mask": lambda x: x.__setitem__(x[..., 0] > 0, 0),
    "element_mask": lambda x: x[x > 0],
    "across_matrices": lambda x: x.flatten(0, 1)[index(x, 1, 20)],
    "transposed": lambda x: x.mT[index(x, 1)],
}


@pytest.mark.parametrize("columns", [32, 35])
@pytest.mark.parametrize("name", ROW_OPERATIONS | OTHER_OPERATIONS)
def test_indexing_matches_the_cpu(name, columns):
    operation = (ROW_OPERATIONS | OTHER_OPERATIONS)[name]
    host = torch.randint(-50, 50, (2, 17, columns)).double()
    tensor = npu_format_cast(host.float().npu(), Format.FRACTAL_NZ)
    actual, expected = operation(tensor), operation(host)
    assert expected is None or torch.equal(actual.cpu().double(), expected)
    assert torch.equal(physical(tensor).double(), arranged(host, Format.FRACTAL_NZ).flatten())


@pytest.mark.parametrize("name", ROW_OPERATIONS)
def test_a_few_rows_do_not_unpack_the_storage(name):
    tensor = npu_format_cast(torch.zeros(2, 1000, 250).npu(), Format.FRACTAL_NZ)
    torch.npu.reset_peak_memory_stats()
    before = torch.npu.memory_allocated()
    ROW_OPERATIONS[name](tensor)
    assert torch.npu.max_memory_allocated() - before < tensor.nbytes / 50


def test_an_output_that_partly_overlaps_an_input_is_rejected():
    tensor = npu_format_cast(torch.ones(20, 20).npu(), Format.FRACTAL_NZ)
    with held_stream(), pytest.raises(RuntimeError, match="single memory location"):
        tensor[1:].add_(tensor[:-1])


@pytest.mark.parametrize("schedule", ["lazy", "random:3"])
def test_streams_race_only_where_their_views_meet(schedule):
    run_python(
        """
        import pytest, torch, torch_npu
        streams = torch.npu.Stream(), torch.npu.Stream()
        first, second = torch.tensor([[1, 4], [2, 5]]).npu()
        ones = torch.ones(2, 20, 40).half().npu()

        def run(*works):
            x = torch_npu.npu_format_cast(torch.zeros(2, 20, 40).half().npu(), 29)
            torch.npu.synchronize()
            for stream, work in zip(streams, works):
                with torch.npu.stream(stream):
                    work(x)
            torch.npu.synchronize()
            return x.cpu().float().sum()

        assert run(lambda x: x[:, :7].add_(1), lambda x: x[:, 7:].add_(1)) == 1600
        assert run(lambda x: x[..., ::2].fill_(1), lambda x: x[..., 1::2].fill_(1)) == 1600
        assert run(lambda x: x[0].add_(1), lambda x: ones[0].T @ x[1]) == 800
        assert 320 == run(
            lambda x: x.index_copy_(1, first, ones[:, :2]),
            lambda x: x.index_copy_(1, second, ones[:, :2]),
        )
        with pytest.raises(RuntimeError, match="(?i)race"):
            run(lambda x: x[:, :8].add_(1), lambda x: x[1, 7, 39:].neg())
        """,
        SOFTNPU_CHECK="1",
        SOFTNPU_SCHEDULE=schedule,
    )
