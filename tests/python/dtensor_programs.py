"""What each rank runs for test_dtensor.py. Every result is compared with one process's."""

import itertools
import os
import sys
from functools import partial

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor

import torch_npu

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
R, S0, S1, S2, S3 = Replicate(), *map(Shard, range(4))
assert_close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4)


def randn(*shape):
    return torch.randn(shape).npu()


def spread(tensor, placement, mesh=None):
    placements = placement if isinstance(placement, list) else [placement]
    return distribute_tensor(tensor.detach().clone(), mesh or MESH, placements, src_data_rank=None)


def check(function, tensors, placements, expected, mesh=None, gradients=True):
    """Checks the result's placement, unless that is None, and its values and gradients."""
    parts = [spread(*pair, mesh) for pair in zip(tensors, placements, strict=True)]
    wholes = [tensor.clone() for tensor in tensors]
    for tensor in (*parts, *wholes):
        tensor.requires_grad_(gradients and tensor.is_floating_point())
    ours, theirs = function(*parts), function(*wholes)
    if expected is not None:
        assert list(ours.placements) == (expected if mesh else [expected]), ours.placements
    assert_close(ours.full_tensor(), theirs)
    if gradients:
        slopes = torch.randn(theirs.shape).npu()
        ours.full_tensor().backward(slopes)
        theirs.backward(slopes)
        for part, whole in zip(parts, wholes, strict=True):
            if whole.grad is not None:
                assert_close(part.grad.full_tensor(), whole.grad)


def first(operator, *args, **kwargs):
    return lambda *tensors: operator(*tensors, *args, **kwargs)[0]


def by_rows():
    x, gamma, angles = randn(4, 5, 2, 8), randn(8), randn(1, 5, 1, 8)
    for part in (R, S0, S1, S3):
        kept = None if part == S3 else part
        check(torch_npu.fast_gelu, [x], [part], part)
        check(torch_npu.npu_swiglu, [x], [part], kept)
        check(first(torch_npu.npu_rms_norm), [x, gamma], [part, R], kept)
        check(
            first(torch_npu.npu_add_rms_norm),
            [x, x.exp(), gamma],
            [part, part, S0],
            kept,
            gradients=False,
        )
        check(torch_npu.npu_rotary_mul, [x, angles.cos(), angles.sin()], [part, R, R], kept)
    check(partial(torch_npu.npu_swiglu, dim=0), [x], [S0], None)
    check(partial(torch_npu.npu_swiglu, dim=0), [x], [S3], S3)
    check(lambda x: torch_npu.npu_dtype_cast(x, torch.half).float(), [x], [S1], S1)


def attention():
    query, key, value = randn(2, 4, 6, 16), randn(2, 2, 6, 16), randn(2, 2, 6, 16)
    hidden = (torch.rand(2, 1, 6, 6) < 0.4).logical_and(~torch.eye(6, dtype=torch.bool)).npu()
    for part, attend in itertools.product(
        (R, S0, S1, S2), (torch_npu.npu_fusion_attention, torch_npu.npu_fusion_attention_v3)
    ):
        kept = R if part == S2 else part
        check(first(attend, 4, "BNSD", atten_mask=hidden), [query, key, value], [part] * 3, kept)
    check(first(attend, 4, "BNSD"), [query, key[:, :1], value[:, :1]], [S1, R, R], None)
    dropped = first(torch_npu.npu_fusion_attention, 4, "BNSD", keep_prob=0.5)
    check(
        lambda *operands: (torch.manual_seed(1), dropped(*operands))[1],
        [query, key, value],
        [S0] * 3,
        R,
    )
    swapped = [tensor.transpose(1, 2).contiguous() for tensor in (query, key, value)]
    check(first(attend, 4, "BSND"), swapped, [S2] * 3, S2)
    check(first(attend, 4, "BSH"), [tensor.flatten(2) for tensor in swapped], [S0] * 3, S0)
    for part in (S0, S1):
        check(
            partial(F.scaled_dot_product_attention, enable_gqa=True),
            [query, key, value, randn(2, 1, 6, 6)],
            [part, part, part, R],
            part,
        )


def experts():
    def routed(tokens, indices, probs):
        permuted, order = torch_npu.npu_moe_token_permute(tokens, indices)
        return torch_npu.npu_moe_token_unpermute(permuted * 2, order, probs)

    indices = torch.randint(3, (6, 2), dtype=torch.int32).npu()
    check(routed, [randn(6, 8), indices, randn(6, 2)], [S1, R, R], S1)
    check(routed, [randn(6, 8), indices, randn(6, 2)], [S0, S0, S0], None)

    def grouped(x, weight, ends, *bias):
        options = {"bias": list(bias) or None, "split_item": 2, "group_type": 0}
        return torch_npu.npu_grouped_matmul([x], [weight], group_list=ends, **options)[0]

    operands = [randn(6, 8), randn(2, 8, 4), torch.tensor([1, 6]).npu()]
    check(grouped, operands, [S1, S1, R], Partial(), gradients=False)
    check(grouped, operands, [S0, S0, S0], R, gradients=False)
    check(grouped, [*operands, randn(2, 4)], [R, S2, R, R], S1, gradients=False)
    check(grouped, [*operands, randn(2, 4)], [S1, S1, R, R], None, gradients=False)


def older_operators():
    def convolve(x, weight, bias):
        return torch_npu.npu_conv2d(x, weight, bias, [1, 1], [0, 0], [1, 1], 1)

    x = randn(2, 3, 4, 6)
    for placements, expected in [([S0, R, R], S0), ([R, S0, S0], S1), ([S2, R, R], R)]:
        check(convolve, [x, randn(4, 3, 2, 2), randn(4)], placements, expected, gradients=False)
    check(lambda x: torch_npu.npu_transpose(x, [2, 0, 3, 1]), [x], [S3], S2, gradients=False)
    check(lambda x: torch_npu.npu_layer_norm_eval(x, [6]), [x], [S2], S2, gradients=False)


def compiled():
    def block(x, gamma):
        x = torch_npu.npu_rms_norm(x, gamma)[0]
        return F.scaled_dot_product_attention(x, x, x)

    function = torch.compile(block, backend="aot_eager", fullgraph=True)
    check(function, [randn(2, 4, 6, 16), randn(16)], [S1, R], S1)


def fused_collectives():
    name = MESH.get_group()._get_backend(torch.device("npu")).get_hccl_comm_name(RANK)
    left, right = randn(8, 32), randn(32, 6)
    for one, other in itertools.product((R, S0, S1), repeat=2):
        with torch.inference_mode(one == other == R):
            operands = spread(left, one), spread(right, other), name, SIZE
            product, rows = torch_npu.npu_all_gather_base_mm(*operands)
            share = torch_npu.npu_mm_reduce_scatter_base(*operands)
        assert share.placements == (S0,) and product.placements == (S1 if other == S1 else R,)
        assert_close([x.full_tensor() for x in (product, share, rows)], [left @ right] * 2 + [left])
    plain = torch_npu.npu_mm_reduce_scatter_base(left, right, name, SIZE)
    assert_close(plain, (left @ right * SIZE).chunk(SIZE)[RANK])


def adam_w():
    step = partial(torch_npu.npu_apply_adam_w, 0.9, 0.99, 0.1, 0.01, 0.9, 0.99, 1e-8)
    gradient, wholes = randn(5, 4), [randn(5, 4).abs() for _ in range(3)]
    parts = [spread(whole, S0) for whole in wholes]
    step(gradient, None, False, False, out=wholes)
    step(spread(gradient, S1), None, False, False, out=parts)
    assert_close([part.full_tensor() for part in parts], wholes)


def pipeline():
    from torch.distributed.pipelining import ScheduleGPipe, SplitPoint

    from torch_npu.distributed import pipelining

    model, x = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 2)).npu(), randn(4, 3)
    pipe = pipelining.pipeline(model, (x[:2],), split_spec={"1": SplitPoint.BEGINNING})
    schedule = ScheduleGPipe(pipe.build_stage(RANK, x.device), 2)
    if RANK == 0:
        schedule.step(x)
    else:
        assert_close(schedule.step(), model(x))
    with pytest.raises(RuntimeError, match="mode='fx'"):
        pipelining.pipeline(model, (x,), mode="fx")


def two_axes():
    mesh, operands = init_device_mesh("npu", (2, 2)), [randn(2, 4, 6, 16) for _ in range(3)]
    attend = first(torch_npu.npu_fusion_attention, 4, "BNSD")
    check(attend, operands, [[S0, S1]] * 3, [S0, S1], mesh)
    check(attend, operands, [[S1, S1]] * 3, [S1, S1], mesh)
    check(attend, operands, [[S0, S0], [S2, S1], [R, R]], None, mesh)
    check(
        first(torch_npu.npu_rms_norm), [operands[0], randn(16)], [[S0, S2], [R, R]], [S0, S2], mesh
    )


torch.npu.set_device(RANK)
dist.init_process_group("hccl")
MESH = init_device_mesh("npu", (SIZE,))
for program in sys.argv[1:]:
    torch.manual_seed(0)
    globals()[program]()
dist.destroy_process_group()
