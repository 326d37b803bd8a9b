import copy
import ctypes
import io

import pytest
import torch
from torch.nn.functional import linear, pad

import softnpu
import torch_npu
from helpers import held_stream, names, run_python
from torch_npu import Format, get_npu_format, npu_format_cast

pytestmark = pytest.mark.usefixtures("internal_formats")

CASES = [
    (Format.FRACTAL_NZ, (3, 17, 35)),
    (Format.NC1HWC0, (2, 19, 3, 5)),
    (Format.FRACTAL_Z, (18, 19, 3, 2)),
    (Format.NDHWC, (2, 3, 4, 5, 6)),
    (Format.NDC1HWC0, (2, 19, 2, 3, 5)),
    (Format.FRACTAL_Z_3D, (18, 19, 2, 3, 2)),
]
every_format = pytest.mark.parametrize(("layout", "shape"), CASES)


def physical(tensor):
    """Reads the device's memory behind its back, by taking the tag off the address."""
    torch.npu.synchronize()
    data = ctypes.string_at(tensor.data_ptr() % 2**48, tensor.untyped_storage().nbytes())
    return torch.frombuffer(bytearray(data), dtype=tensor.dtype)


def cut(tensor, axis, run=16):
    padded = pad(tensor.movedim(axis, -1), (0, -tensor.shape[axis] % run)).movedim(-1, axis)
    return padded.unflatten(axis, (-1, run))


def arranged(tensor, layout):
    match layout:
        case Format.FRACTAL_NZ:
            return cut(cut(tensor, 2, 32 if tensor.itemsize == 1 else 16), 1).permute(0, 3, 1, 2, 4)
        case Format.NC1HWC0:
            return cut(tensor, 1).permute(0, 1, 3, 4, 2)
        case Format.FRACTAL_Z:
            return cut(cut(tensor, 1), 0).permute(2, 4, 5, 0, 1, 3)
        case Format.NDHWC:
            return tensor.movedim(1, -1)
        case Format.NDC1HWC0:
            return cut(tensor, 1).permute(0, 3, 1, 4, 5, 2)
    return cut(cut(tensor, 1), 0).permute(4, 2, 5, 6, 0, 1, 3)


@every_format
@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32, torch.int64])
def test_storage_really_has_the_layout(layout, shape, dtype):
    host = torch.randint(1, 100, shape).to(dtype)
    tensor = npu_format_cast(host.npu(), layout)
    assert get_npu_format(tensor) is layout
    assert torch.equal(physical(tensor), arranged(host, layout).flatten())
    assert torch_npu.get_storage_size(tensor) == arranged(host, layout).numel()
    assert torch.equal(tensor.cpu(), host)
    assert torch.equal(physical(npu_format_cast(tensor, Format.ND)), host.flatten())


@every_format
def test_operators_and_views_see_logical_values(layout, shape):
    host = torch.randn(shape)
    tensor = npu_format_cast(host.npu(), layout)
    with held_stream():
        for one in (host, tensor):
            one[1:, 2].mul_(3)
            one.transpose(0, 1)[0].copy_(one[:, 1] + 1)
            torch.neg(one[0], out=one[0])
    assert get_npu_format(tensor[1:]) is layout
    assert torch.equal(physical(tensor), arranged(host, layout).flatten())
    assert torch.equal((tensor.flatten()[5:] * 2).cpu(), host.flatten()[5:] * 2)
    assert repr(tensor) == repr(host.npu())


@every_format
def test_copies_and_checkpoints_keep_the_format(layout, shape):
    host = torch.randn(shape)
    tensor = npu_format_cast(host.npu(), layout)
    file = io.BytesIO()
    torch.save([tensor[1], tensor], file)
    view, loaded = torch.load(io.BytesIO(file.getvalue()))
    for twin in (copy.deepcopy(tensor), tensor.clone(), loaded):
        assert get_npu_format(twin) is layout
        assert twin.data_ptr() != tensor.data_ptr()
        assert torch.equal(twin.cpu(), host)
    assert view.untyped_storage().data_ptr() == loaded.data_ptr()
    assert torch.equal(view.cpu(), host[1])
    assert torch.equal(torch.load(io.BytesIO(file.getvalue()), map_location="cpu")[1], host)


def test_resizing_returns_to_the_base_format():
    host = torch.randn(5, 7)
    tensor, out = (npu_format_cast(host.npu(), Format.FRACTAL_NZ) for _ in range(2))
    assert torch.equal(tensor.resize_(40)[:35].cpu(), host.flatten())
    with pytest.warns(UserWarning, match="resized"):
        torch.add(torch.ones(30, 30).npu(), 1, out=out)
    assert get_npu_format(tensor) == get_npu_format(out) == Format.ND
    assert torch.equal(out.cpu(), torch.full((30, 30), 2.0))


def test_labels():
    assert [str(get_npu_format(torch.ones([2] * rank).npu())) for rank in (3, 4, 5)] == [
        "ND",
        "NCHW",
        "NCDHW",
    ]
    tensor = torch.ones(2, 2).npu()
    assert npu_format_cast(tensor, Format.NHWC) is tensor
    assert get_npu_format(tensor) is Format.NHWC
    assert get_npu_format(npu_format_cast(torch.ones(9).npu(), Format.FRACTAL_NZ)) is Format.ND
    with pytest.raises(RuntimeError, match="unknown format type"):
        npu_format_cast(tensor, Format.HWCN)


def test_in_place_cast_and_empty_with_format():
    host = torch.randn(5, 7).half()
    tensor = host.npu()
    assert torch_npu.npu_format_cast_(tensor, Format.FRACTAL_NZ) is tensor
    empty = torch_npu.empty_with_format([5, 7], dtype=torch.float16, device="npu", acl_format=29)
    assert torch.equal(physical(empty.copy_(host)), physical(tensor))
    assert get_npu_format(empty) is Format.FRACTAL_NZ


def test_without_the_flag_only_the_prebuilt_cast_gives_a_private_format():
    torch.npu.config.allow_internal_format = False
    assert get_npu_format(npu_format_cast(torch.ones(3, 3).npu(), 29)) is Format.FRACTAL_NZ
    with pytest.warns(UserWarning, match="allow_internal_format=False"):
        assert get_npu_format(npu_format_cast(torch.ones(2, 3, 3).npu(), 3)) is Format.ND


def test_gradients_pass_through_a_cast():
    tensor = torch.randn(5, 7, device="npu", requires_grad=True)
    npu_format_cast(tensor, Format.FRACTAL_NZ).square().sum().backward()
    torch.testing.assert_close(tensor.grad, 2 * tensor.detach())


@pytest.mark.parametrize("rows", [1, 5, 70])
@pytest.mark.parametrize("shape", [(64, 128), (37, 83), (40, 1037)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_products_read_nz_weights_as_they_lie(isa, rows, shape, dtype):
    weights, bias = torch.randn(3, *shape).to(dtype), torch.randn(shape[0]).to(dtype)
    left, other = torch.randn(rows, shape[1]).to(dtype), torch.randn(3, rows, shape[0]).to(dtype)
    on_device = (
        npu_format_cast(weights.npu(), Format.FRACTAL_NZ),
        bias.npu(),
        left.npu(),
        other.npu(),
    )

    def products(weights, bias, left, other):
        return linear(left, weights[2], bias), other[0] @ weights[1], other @ weights

    with softnpu.trace() as tasks:
        actual = products(*on_device)
    assert names(tasks) == ["aten::addmm", "aten::mm", "aten::bmm"]
    expected = products(*(tensor.double() for tensor in (weights, bias, left, other)))
    for ours, exact in zip(actual, expected, strict=True):
        torch.testing.assert_close(
            ours.cpu().double(), exact, rtol=torch.finfo(dtype).eps, atol=1e-3
        )


def test_the_950_takes_private_formats_in_few_operators():
    run_python(
        """
        import pytest, torch, torch_npu
        host = torch.eye(20).half()
        weight = torch_npu.npu_format_cast(host.npu(), 29)
        assert torch.equal((host.npu() @ weight).cpu(), host) and "1." in repr(weight)
        for refused in (weight.neg, lambda: weight.copy_(host)):
            with pytest.raises(RuntimeError, match="do not support internal format"):
                refused()
        """,
        SOFTNPU_SOC="Ascend950PR_9599",
    )
