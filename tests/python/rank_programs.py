"""What each rank runs for test_distributed.py: `rank_programs.py STORE RANK SIZE PROGRAM...`."""

import copy
import os
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.distributed.device_mesh import init_device_mesh

import softnpu
import torch_npu
from bad_arguments import failures
from formulas import assert_matches, int8, randn, scales
from helpers import captured, held_stream, names
from operator_samples import collective_samples

STORE, RANK, SIZE = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


def reductions():
    formulas = {
        ReduceOp.SUM: torch.sum,
        ReduceOp.AVG: torch.mean,
        ReduceOp.PRODUCT: torch.prod,
        ReduceOp.MIN: torch.amin,
        ReduceOp.MAX: torch.amax,
        torch_npu.distributed._make_hccl_premul_sum(0.5): lambda x, dim: x.sum(dim) / 2,
    }
    for dtype, count in [(torch.float16, 1), (torch.bfloat16, 1001), (torch.float32, 600_001)]:
        every = randn(SIZE, SIZE, count, dtype=dtype)
        for op, formula in formulas.items():
            expected = formula(every.double(), 0)
            whole, rooted, part = every[RANK].npu(), every[RANK].npu(), every[0, 0].npu()
            dist.reduce_scatter_tensor(part, whole.flatten(), op)
            assert_matches(part, expected[RANK], SIZE)
            dist.reduce_scatter(part.zero_(), list(whole), op)
            assert_matches(part, expected[RANK], SIZE)
            dist.all_reduce(whole, op)
            assert_matches(whole, expected, SIZE)
            dist.reduce(rooted, 1, op)
            assert_matches(rooted, expected if RANK == 1 else every[RANK].double(), SIZE)
    flags = torch.tensor([RANK == 0, False, True]).npu()
    dist.all_reduce(flags)
    assert flags.tolist() == [True, False, True]


def movements():
    every = torch.randint(99, (SIZE, SIZE, 3))
    own, out = every[RANK].npu(), torch.zeros_like(every).npu()
    dist.all_gather_into_tensor(out.flatten(0, 1), own)
    assert torch.equal(out.cpu(), every)
    dist.all_gather(list(out.zero_().transpose(0, 1)), own)
    assert torch.equal(out.cpu().transpose(0, 1), every)
    out.zero_()
    dist.gather(own, list(out) if RANK == 1 else None, 1)
    assert torch.equal(out.cpu(), every * (RANK == 1))
    dist.all_to_all_single(out[0], own)
    dist.all_to_all(list(out[1]), list(own))
    assert torch.equal(out[:2].cpu(), every[:, RANK].expand(2, -1, -1))
    dist.scatter(out[0, 0], list(own) if RANK == 1 else None, 1)
    assert torch.equal(out[0, 0].cpu(), every[1, RANK])
    dist.broadcast(own, 1)
    assert torch.equal(own.cpu(), every[1])

    rows, gathered = list(range(SIZE)), torch.zeros(sum(range(SIZE))).npu()
    uneven = torch.full([RANK], RANK, dtype=torch.float32).npu()
    torch_npu.distributed.all_gather_into_tensor_uneven(gathered, uneven, rows)
    assert gathered.tolist() == [rank for rank in rows for _ in range(rank)]
    torch_npu.distributed.reduce_scatter_tensor_uneven(uneven, gathered, rows)
    assert uneven.tolist() == [RANK * SIZE] * RANK

    objects = [None] * SIZE
    dist.all_gather_object(objects, {"rank": RANK})
    assert objects == [{"rank": rank} for rank in range(SIZE)]


def ring_and_subgroups():
    sent, got = torch.full([5], RANK).npu(), torch.zeros(5, dtype=torch.int64).npu()
    after, before = (RANK + 1) % SIZE, (RANK - 1) % SIZE
    batch = [dist.P2POp(dist.isend, sent, after), dist.P2POp(dist.irecv, got, before)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    assert got.tolist() == [before] * 5
    batch = [dist.P2POp(dist.irecv, got, RANK), dist.P2POp(dist.isend, sent, RANK)]
    dist.batch_isend_irecv(batch)[0].wait()
    assert got.tolist() == [RANK] * 5
    group, _ = dist.new_subgroups(2)
    dist.all_reduce(sent, group=group)
    assert sent.tolist() == [RANK // 2 * 4 + 1] * 5


def private_formats():
    every = randn(SIZE, 20, 20)
    packed = torch_npu.npu_format_cast(every[RANK].npu(), 29)
    dist.all_reduce(packed)
    assert_matches(packed, every.double().sum(0), SIZE)
    assert torch_npu.get_npu_format(packed) == 29


def stream_order():
    x = torch.ones(4).npu()
    with held_stream(), softnpu.trace() as tasks:
        work = dist.all_reduce(x.mul_(2), async_op=True)
        assert not work.is_completed()
        work.wait()
        x.add_(1)
    assert "HcclAllReduce" in names(tasks)
    assert x.tolist() == [2 * SIZE + 1] * 4


def under_capture():
    def step():
        doubled = x * 2
        dist.all_reduce(doubled)
        return doubled + 1

    x = torch.zeros(4).npu()
    graph, result = captured(step)
    for value in range(3):
        x.fill_(value + RANK)
        graph.replay()
        assert result.tolist() == [2 * sum(range(value, value + SIZE)) + 1] * 4


def fused_products():
    name = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(RANK)
    left, right, bias = randn(SIZE, 8, 32), randn(SIZE, 32, 5), randn(5)
    x1, x2, products = left[RANK].npu(), right[RANK].npu(), left.double() @ right.double()
    total = torch_npu.npu_mm_all_reduce_base(x1, x2, name, bias=bias.npu())
    assert_matches(total, (products + bias).sum(0), SIZE)
    share = torch_npu.npu_mm_reduce_scatter_base(x1, x2, name, SIZE)
    assert_matches(share, products.sum(0).chunk(SIZE)[RANK], SIZE)
    out, rows = torch_npu.npu_all_gather_base_mm(x1, x2, name, SIZE)
    assert torch.equal(rows.cpu(), left.flatten(0, 1))
    assert_matches(out, rows.cpu().double() @ right[RANK].double())

    left, right, scale = int8(SIZE, 8, 32), int8(SIZE, 32, 5), scales(5, dtype=torch.bfloat16)
    total = torch_npu.npu_mm_all_reduce_base(
        left[RANK].npu(), right[RANK].npu(), name, dequant_scale=scale.npu()
    )
    assert_matches(total, (left.double() @ right.double()).sum(0) * scale, SIZE)
    with pytest.raises(RuntimeError, match="hcom"):
        torch_npu.npu_mm_all_reduce_base(x1, x2, "no such group")


def fused_products_with_bad_arguments():
    hcom = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(RANK)
    for name, samples in collective_samples(hcom).items():
        found = failures(name, samples, seed=0)
        assert not found, "\n".join(found)
        assert torch_npu._C.unread_arguments()[f"npu::{name}"] == [], name


def refusals():
    x = torch.ones(4, 4).npu()
    for call, message in [
        (lambda: dist.all_reduce(x.int(), ReduceOp.BXOR), "Cannot use ReduceOp.BXOR"),
        (lambda: dist.all_reduce(torch.ones(1).double().npu()), "Unsupported data type float64"),
        (lambda: dist.all_reduce(x.t()), "(?s)must be contiguous.*ERR02002"),
        (lambda: dist.all_gather_into_tensor(x, x), "world size"),
        (lambda: dist.recv(x), "any source"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()


def mismatches():
    x, odd_one = torch.ones(4).npu(), RANK == 1
    for call, message in [
        (lambda: dist.broadcast(x, 0) if odd_one else dist.all_reduce(x), "all_reduce.*broadcast"),
        (lambda: dist.all_reduce(x[:3] if odd_one else x), "all_reduce.* 4 elements.* expects 3"),
        (lambda: dist.all_reduce(x.half() if odd_one else x), "float32.*float16"),
        (lambda: dist.all_reduce(x.to("npu:0")), "same physical device"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()
            torch.npu.synchronize(0)
            torch.npu.synchronize()
    dist.all_reduce(x)
    assert x.tolist() == [SIZE] * 4


def losses(model, share):
    optimiser, found = torch.optim.AdamW(model.parameters(), 0.05), []
    for x, y in torch.randn(4, 2, 8, 16, generator=torch.Generator().manual_seed(1)):
        loss = (model(share(x)) - share(y)).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        found.append(loss.detach())
    return torch.stack(found)


def training():
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import parallel

    nn, mesh = torch.nn, init_device_mesh("npu", (SIZE,))
    model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 16))
    expected = losses(copy.deepcopy(model).double(), lambda x: x.double())
    replicated, sharded, split = (copy.deepcopy(model).npu() for _ in range(3))
    for module in (sharded[0], sharded[2], sharded):
        fully_shard(module, mesh=mesh)
    for wrapped in (nn.parallel.DistributedDataParallel(replicated), sharded):
        found = losses(wrapped, lambda x: x.chunk(SIZE)[RANK].npu())
        dist.all_reduce(found, ReduceOp.AVG)
        assert_matches(found, expected)
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    assert_matches(
        losses(parallel.parallelize_module(split, mesh, plan), torch.Tensor.npu), expected
    )


def a_rank_is_late():
    group = dist.new_group(timeout=timedelta(seconds=2))
    if RANK == 0:
        with pytest.raises(RuntimeError, match=r"all_reduce.*timeout"):
            dist.all_reduce(torch.ones(4).npu(), group=group)
            torch.npu.synchronize()
    dist.barrier()


def a_rank_never_joins():
    if RANK == 0:
        with pytest.raises(RuntimeError, match="not all 2 ranks joined"):
            store = dist.FileStore(f"{STORE}.other", 2)
            store.set_timeout(timedelta(seconds=1))
            torch_npu._C._distributed_c10d.ProcessGroupHCCL(store, 0, 2, timedelta(seconds=1))


def a_rank_dies():
    dist.barrier()
    if RANK == 1:
        os._exit(0)
    x = torch.ones(4).npu()
    for message in ("all_reduce.*died", "all_reduce.*lost a rank earlier"):
        with pytest.raises(RuntimeError, match=message):
            dist.all_reduce(x)
            x.cpu()
    assert (x + 1).tolist() == [2] * 4


torch.npu.set_device(RANK)
dist.init_process_group("hccl", f"file://{STORE}", timedelta(seconds=60), SIZE, RANK)
for program in sys.argv[4:]:
    torch.manual_seed(0)
    globals()[program]()
dist.destroy_process_group()
