"""The operator framework itself, on operators that are built for the purpose."""

import subprocess
from pathlib import Path

import pytest
from torch.utils import cpp_extension

from helpers import run_python
from softnpu import toolkit

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("operators") / "operators.so"
    includes = [
        f"-I{folder}" for folder in [HERE.parents[1] / "csrc", *cpp_extension.include_paths()]
    ]
    device = toolkit.folder("lib") / "libsoftnpu.so"
    command = ["c++", "-std=c++20", "-shared", "-fPIC", "-DAT_PER_OPERATOR_HEADERS", *includes]
    subprocess.run([*command, HERE / "defined_operators.cpp", device, "-o", path], check=True)
    return str(path)


def test_each_mismatch_with_a_schema_is_reported(library):
    report = run_python(f"""
        import ctypes, torch_npu
        problems = ctypes.CDLL({library!r}).definition_problems
        problems.restype = ctypes.c_char_p
        print(problems().decode())
    """).stdout
    lines = [line.strip() for line in report.strip().splitlines()[1:]]
    assert sorted(line.removeprefix("fixture::mistaken: ") for line in lines) == [
        "bias has no field, and is listed neither as unsupported nor as no_effect",
        "npu::npu_fast_gelu_backward has no parameter grad_output",
        "scale is not in the schema",
        "the field bais is in no variant's schema",
        "the field dim cannot read the type int?",
        "the field epsilon cannot read the type float",
        "the field keepdim is in no variant's schema",
        "the field keepdim is not in the schema",
    ]


def test_gradients_flow_through_tensor_lists(library):
    run_python(f"""
        import ctypes, torch, torch_npu
        ctypes.CDLL({library!r})
        values = [torch.randn(3), torch.randn(2, 2), torch.randn(4), torch.randn(())]

        def gradients(scale_each, convert):
            first, fixed, unused, factor = map(convert, values)
            leaves = [leaf.requires_grad_() for leaf in (first, unused, factor)]
            results = scale_each([first, fixed, unused], factor)
            loss = results[0].square().sum() + results[1].sum()
            found = torch.autograd.grad(loss, leaves, materialize_grads=True)
            return [gradient.cpu().double() for gradient in found]

        ours = gradients(torch.ops.fixture.scale_each, torch.Tensor.npu)
        theirs = gradients(lambda xs, factor: [x * factor for x in xs], torch.Tensor.double)
        torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-5)
    """)
