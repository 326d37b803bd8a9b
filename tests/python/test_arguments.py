"""Properties that hold for every vendor operator."""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from bad_arguments import ON_HOST, failures, run
from helpers import run_python
from operator_samples import collective_samples, local_samples, overload_named
from torch_npu import _C

pytestmark = pytest.mark.filterwarnings("ignore:softnpu")
SAMPLES = local_samples()
COLLECTIVES = tuple(collective_samples(hcom="any group"))
COMPUTING = [name for name in SAMPLES if overload_named(name).name() in _C.unread_arguments()]
WRITING = [name for name in COMPUTING if overload_named(name)._schema.is_mutable]


def on_device(sample):
    moved = tree_map_only(torch.Tensor, torch.Tensor.npu, sample)
    return moved | {name: sample[name] for name in ON_HOST & sample.keys()}


def assert_identical(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)


def test_every_operator_has_a_sample():
    defined = {name.partition("::")[2] for name, *_ in _C.custom_operators()}
    sampled = {name.rpartition("::")[2].partition(".")[0] for name in (*SAMPLES, *COLLECTIVES)}
    assert sampled == defined


def test_every_argument_is_read():
    """In a new process, where only the samples have run. test_distributed.py covers the rest."""
    done = run_python(f"""
        import sys
        sys.path.insert(0, {__file__.rpartition("/")[0]!r})
        from bad_arguments import run
        from operator_samples import local_samples, overload_named
        from torch_npu import _C

        assert _C.unread_arguments()["npu::npu_rms_norm"] == ["input", "gamma", "epsilon"]
        for name, samples in local_samples().items():
            for sample in samples:
                run(overload_named(name), sample)
        for name, unread in _C.unread_arguments().items():
            if unread and not name.endswith({COLLECTIVES}):
                print(name, unread)
    """)
    assert not done.stdout


@pytest.mark.parametrize("name", SAMPLES)
def test_a_bad_argument_is_named_or_harmless(name):
    # An overload that shares its code with another gets only its first sample here.
    samples = SAMPLES[name][:1] if "." in name else SAMPLES[name]
    assert failures(name, samples, seed=0) == []


@pytest.mark.full
@pytest.mark.parametrize("name", SAMPLES)
def test_many_more_bad_arguments(name):
    assert [line for seed in range(1, 20) for line in failures(name, SAMPLES[name], seed)] == []


@pytest.mark.parametrize("name", COMPUTING)
def test_the_schema_says_what_is_written(name):
    overload = overload_named(name)
    for sample in SAMPLES[name]:
        given = on_device(sample)
        overload(**given)
        for parameter in overload._schema.arguments:
            pairs = zip(
                *(tree_leaves(one.get(parameter.name)) for one in (given, sample)), strict=True
            )
            for after, before in pairs:
                if isinstance(before, torch.Tensor) and parameter.alias_info is None:
                    assert_identical(after.cpu(), before)
                elif isinstance(before, torch.Tensor):
                    assert after._version > before.npu()._version, parameter.name


@pytest.mark.parametrize("keeps_results", [False, True])
@pytest.mark.parametrize("name", WRITING)
def test_compiled_code_keeps_every_write(name, keeps_results):
    overload, sample = overload_named(name), SAMPLES[name][0]

    def step(arguments):
        results = overload(**arguments)
        return results if keeps_results else None

    torch.compiler.reset()
    outcomes = []
    for function in (step, torch.compile(step, backend="aot_eager", fullgraph=True)):
        torch.npu.manual_seed(1)
        given = on_device(sample)
        leaves = tree_leaves([function(given), given])
        outcomes.append([leaf.cpu() for leaf in leaves if isinstance(leaf, torch.Tensor)])
    assert_identical(*outcomes)


@pytest.mark.parametrize("default_dtype", [torch.bfloat16, torch.float64], ids=str)
def test_no_result_depends_on_the_default_dtype_or_precision(default_dtype):
    calls = [(overload_named(name), sample) for name in COMPUTING for sample in SAMPLES[name]]
    expected = [run(*call) for call in calls]
    torch.set_default_dtype(default_dtype)
    torch.set_float32_matmul_precision("medium")
    try:
        for call, usual in zip(calls, expected, strict=True):
            torch.testing.assert_close(run(*call), usual, equal_nan=True)
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")


def huge(*shape, dtype=torch.float16):
    return torch.ones((), dtype=dtype, device="npu").expand(shape)


N = 1 << 22
TOO_LARGE = {
    "npu_swiglu": lambda op: op(huge(N, N)),
    "npu_linear": lambda op: op(huge(N, 1), huge(N, 1)),
    "npu_grouped_matmul": lambda op: op([huge(N, 1)], [huge(1, N)], group_type=-1),
    "npu_prompt_flash_attention": lambda op: op(*[huge(N * N, 1, 16)] * 3),
    "npu_fusion_attention": lambda op: op(*[huge(N * N, 1, 16)] * 3, 1, "BSH"),
    "npu_fusion_attention_v3": lambda op: op(*[huge(N * N, 1, 16)] * 3, 1, "BSH"),
    "npu_moe_token_permute": lambda op: op(huge(1, N), huge(1, N, dtype=torch.int32)),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_result_that_does_not_fit_is_out_of_memory(name):
    with pytest.raises(torch.OutOfMemoryError):
        TOO_LARGE[name](overload_named(name))


def test_rotary_embedding_refuses_an_unknown_layout():
    sample = on_device(SAMPLES["npu_apply_rotary_pos_emb"][0])
    with pytest.raises(RuntimeError, match=r"layout must be one of .* but is bsnd"):
        overload_named("npu_apply_rotary_pos_emb")(**sample, layout="bsnd")
