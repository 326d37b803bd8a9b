"""Cases for aten.rules."""

import torch
import torch.nn.functional as F
from torch import bfloat16, float8_e4m3fn, float8_e5m2, float16, float32, float64, int32, int64

from rule_cases import case, t


def f32(*shape):
    return t(*shape, dtype=float32)


def fused_sgd(momentum=0.9, lr=0.1):
    torch._fused_sgd_(
        [f32(4)],
        [f32(4)],
        [f32(4)] if momentum else [],
        weight_decay=0.0,
        momentum=momentum,
        lr=lr,
        dampening=0.0,
        nesterov=False,
        maximize=False,
        is_first_step=False,
    )


def affine_grid_backward(axes):
    size = [1, 1] + [2] * axes
    return torch.ops.aten.affine_grid_generator_backward(f32(1, *size[2:], axes), size, False)


case("sort-stable-float64", lambda dtype: t(8, dtype=dtype).sort(stable=True), float32, float64)
case("svd-dtype", lambda dtype: torch.linalg.svd(t(3, 3, dtype=dtype)), float32, float64)
case(
    "upsample-bilinear-float64",
    lambda dtype: F.interpolate(t(1, 1, 2, 2, dtype=dtype), size=4, mode="bilinear"),
    float32,
    float64,
)
case("affine-grid-backward-volume", affine_grid_backward, 2, 3)
case("fused-sgd-momentum", fused_sgd, 0.9, 0.0)
case(
    "fused-sgd-host-rate",
    lambda device: fused_sgd(lr=torch.tensor(0.1, device=device)),
    "npu",
    "cpu",
)
case("foreach-float-dtype", lambda dtype: torch._foreach_exp([t(4, dtype=dtype)]), float32, float64)


def scaled_mm(
    dtype=float8_e4m3fn, out=bfloat16, bias=None, rescaled=False, scales=(), order=(1, 0)
):
    left, right = t(16, 16).to(dtype), t(16, 16).to(dtype).permute(order)
    return torch._scaled_mm(
        left,
        right,
        f32(*scales),
        f32(*scales[::-1]),
        bias=t(16, dtype=bias) if bias else None,
        scale_result=f32() if rescaled else None,
        out_dtype=out,
    )


case("scaled-mm-operand-dtype", scaled_mm, float8_e4m3fn, torch.float8_e4m3fnuz)
case("scaled-mm-two-e5m2", scaled_mm, float8_e4m3fn, float8_e5m2)
case("scaled-mm-out-dtype", lambda dtype: scaled_mm(out=dtype), bfloat16, float8_e4m3fn)
case("scaled-mm-float32-bias", lambda dtype: scaled_mm(out=dtype, bias=bfloat16), bfloat16, float32)
case("scaled-mm-bias-dtype", lambda dtype: scaled_mm(bias=dtype), bfloat16, float16)
case("scaled-mm-result-scale", lambda given: scaled_mm(rescaled=given), False, True)
case(
    "scaled-mm-rowwise-layout",
    lambda options: scaled_mm(**options),
    {"scales": (16, 1)} if torch.__version__ >= "2.12" else {},  # Before that, no row has a scale.
    {"scales": (16, 1), "order": (0, 1)},
)

case(
    "adaptive-avg-pool3d-compiled",
    lambda size: F.adaptive_avg_pool3d(f32(1, 1, 4, 4, 4), size),
    1,
    2,
)
case(
    "avg-pool2d-compiled-divisor",
    lambda divisor: F.avg_pool2d(f32(1, 1, 4, 4), 2, divisor_override=divisor),
    255,
    256,
)
case(
    "mm-compiled-int8",
    lambda dtype: t(4, 4, dtype=dtype) @ t(4, 4, dtype=dtype),
    float16,
    torch.int8,
)
case("kthvalue-compiled-dtype", lambda dtype: t(4, dtype=dtype).kthvalue(1), int32, int64)
case("histc-compiled-dtype", lambda dtype: t(4, dtype=dtype).histc(), float32, float64)
case("renorm-compiled-dtype", lambda dtype: t(2, 2, dtype=dtype).renorm(2, 0, 1), float32, float64)
case(
    "vector-norm-compiled-complex",
    lambda dtype: torch.linalg.vector_norm(t(4, dtype=dtype)),
    float32,
    torch.complex64,
)

case(
    "upsample-linear-steep-shrink",
    lambda size: F.interpolate(f32(1, 1, 960), size=size, mode="linear"),
    480,
    2,
)
case("shift-by-scalar-tensor", lambda dtype: t(4, dtype=int32) >> t(dtype=dtype), int32, int64)
case(
    "zero-uint64",
    lambda dtype: torch.empty(4, dtype=dtype, device="npu").zero_(),
    int64,
    torch.uint64,
)


def addcmul(dtype):
    return t(2, 1, 1, dtype=dtype).addcmul(t(1, 2, 1, dtype=dtype), t(1, 1, 2, dtype=dtype))


def ctc_loss(length):
    return F.ctc_loss(f32(4, 2, 3), t(2, 2, dtype=int64) + 1, [4, 4], [2, length])


def multilabel_margin(batch):
    return F.multilabel_margin_loss(f32(batch, 2), t(batch, 2, dtype=int64))


case("polar-ranks", lambda shape: torch.polar(f32(2, 4), f32(*shape)), (1, 4), (4,))
case("repeat-many-axes", lambda last: t(1, 1, 1, 1, 1).tile(2, 2, 2, 2, last), 1, 2)
case(
    "where-eight-axes", lambda rank: torch.where(t(2, dtype=torch.bool), t(*[1] * rank), t(2)), 7, 8
)
case("addcmul-three-broadcasts", addcmul, int32, int64)
case("log10-out-dtype", lambda dtype: torch.log10(t(4), out=t(4, dtype=dtype)), float16, float32)
case("logit-large-eps", lambda eps: f32(4).logit(eps), 0.1, 1.0)
case("isin-rank", lambda rank: torch.isin(f32(*[1] * rank), f32(2)), 7, 8)
case("median-bfloat16-unit-axis", lambda dim: t(1, 4, dtype=bfloat16).median(dim), 1, 0)
case("std-scalar", lambda shape: f32(*shape).std(correction=0), (1,), ())
case("variance-correction", lambda correction: f32(4).var(correction=correction), 1, 2**31)
case(
    "max-pool-dilation", lambda dilation: F.max_pool2d(f32(1, 1, 8, 8), 2, dilation=dilation), 1, 2
)
case(
    "max-unpool-small-output",
    lambda side: torch.ops.aten.max_unpool2d(
        f32(1, 1, 2, 2), t(1, 1, 2, 2, dtype=int64), [side, 2]
    ),
    2,
    1,
)
case("group-norm-eps", lambda eps: F.group_norm(f32(2, 4, 2), 2, eps=eps), 1e-5, 0.0)
case(
    "batch-norm-parameter-rank",
    lambda shape: F.batch_norm(f32(2, 4), f32(4), f32(4), f32(*shape), f32(4)),
    (4,),
    (4, 1),
)
case(
    "embedding-negative-max-norm",
    lambda norm: F.embedding(t(2, dtype=int64), f32(4, 4), max_norm=norm),
    1.0,
    -1.0,
)
case("ctc-loss-empty-target", ctc_loss, 1, 0)
case("multilabel-margin-size", multilabel_margin, 50000, 50001)
