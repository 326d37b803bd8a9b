import pytest
import torch

from helpers import run_python


@pytest.mark.parametrize(
    ("dtype", "call", "words"),
    [
        (torch.float64, lambda x: x.repeat_interleave(2), "DT_DOUBLE"),
        (torch.float64, lambda x: x.repeat_interleave(torch.tensor([2]).npu()), "DT_DOUBLE"),
        (torch.float64, torch.Tensor.expm1_, "DT_DOUBLE"),
        (torch.complex128, lambda x: x.gather(0, torch.tensor([1]).npu()), "DT_COMPLEX128"),
        (torch.complex64, lambda x: x[torch.tensor([1]).npu()], "DT_COMPLEX64"),
        (torch.float8_e4m3fn, torch.Tensor.bfloat16, "float8_e4m3fn"),
        (torch.float32, lambda x: x.to(torch.float8_e5m2), "float8_e5m2"),
        (torch.float32, lambda x: x.view([2] * 9).mT.reshape(-1), "8 dimensions"),
        (torch.float32, lambda x: x.view([2] * 9) + 1, "8 dimensions"),
        (
            torch.float32,
            lambda x: x.view(2, 4, 8, 8).to(memory_format=torch.channels_last),
            "ERR01007",
        ),
        (
            torch.float32,
            lambda x: x.view(2, 4, 8, 8).contiguous(memory_format=torch.channels_last),
            "ERR01007",
        ),
    ],
)
def test_refused_each_time_while_the_data_still_moves(dtype, call, words):
    host = torch.rand(512).to(dtype)
    device = host.npu()
    for _ in range(2):
        with pytest.raises(RuntimeError, match=words):
            call(device)
    assert torch.equal(device.clone().cpu().view(torch.uint8), host.view(torch.uint8))


def test_operators_whose_parts_have_more_axes_are_not_refused():
    x = torch.rand([2] * 6, requires_grad=True)
    repeated = x.npu().repeat(1, 2, 1, 4, 1, 1).repeat_interleave(3, dim=1)
    assert torch.equal(repeated.cpu(), x.repeat(1, 2, 1, 4, 1, 1).repeat_interleave(3, dim=1))
    repeated.sum().backward()
    assert (x.grad == 24).all()


@pytest.mark.parametrize(
    ("soc", "dtype", "limits", "outcome"),
    [
        ("Ascend310P3", "bfloat16", "enforce", "refused"),
        ("Ascend310P3", "bfloat16", "warn", "warned"),
        ("Ascend310P3", "bfloat16", "off", "ran"),
        ("Ascend950PR_9599", "float8_e4m3fn", "enforce", "ran"),
    ],
)
def test_by_chip_and_level(soc, dtype, limits, outcome):
    program = f"""
        import torch, warnings
        x = torch.ones(2).to(torch.{dtype}).npu()
        with warnings.catch_warnings(record=True) as caught:
            try:
                assert x.half().tolist() == [1, 1]
                print("warned" if caught else "ran")
            except RuntimeError:
                print("refused")
    """
    assert run_python(program, SOFTNPU_SOC=soc, SOFTNPU_LIMITS=limits).stdout.strip() == outcome


def test_an_undocumented_dtype_warns_once_and_runs():
    program = """
        import torch
        for size in (2, 3):
            x = torch.ones(size, size, dtype=torch.float64, device="npu")
            assert (x @ x).cpu().sum() == size**3
    """
    assert run_python(program).stderr.count("aten::mm is not documented for float64") == 1
