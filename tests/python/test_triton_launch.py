"""A Triton launch as a task: its order, its limits and its faults."""

import importlib.metadata
import inspect
import textwrap

import pytest
import torch
import triton
import triton.language as tl
from triton.compiler.errors import CompilationError

import softnpu
from helpers import captured, faults, held_stream, run_python
from softnpu import cli


@triton.jit
def scale(source, target, factor, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + at, at < n)
    tl.store(target + at, values * factor, at < n)


def line_of(kernel, words):
    lines, start = inspect.getsourcelines(kernel.fn)
    return f"{__file__}:{start + next(at for at, line in enumerate(lines) if words in line)}"


@pytest.mark.parametrize("backend", ["aot_eager", "npugraph_ex"])
def test_a_launch_is_one_node_of_a_compiled_graph(backend):
    def doubled_plus_one(x):
        out = torch.empty_like(x)
        scale[(triton.cdiv(len(x), 4),)](x, out, 2.0, len(x), 4)
        return out + 1

    compiled = torch.compile(doubled_plus_one, backend=backend, fullgraph=True, dynamic=True)
    for size in (10, 21):
        x = torch.arange(float(size)).npu()
        assert compiled(x).tolist() == [2 * at + 1 for at in range(size)]
        assert x._version == 0  # The kernel is known to write only `out`.


def test_a_launch_waits_for_its_stream_and_is_replayed():
    x, y = torch.ones(10).npu(), torch.zeros(10).npu()
    with held_stream(), softnpu.trace() as tasks:
        x.fill_(2)
        scale[(3,)](x, y, 1.5, 10, 4)
    assert y.tolist() == [3] * 10
    assert (tasks[-1].name, [tensor.written for tensor in tasks[-1].tensors]) == (
        "scale",
        [False, True],
    )
    graph, _ = captured(scale[(3,)], y, y, 2.0, 10, 4)
    for _ in range(3):
        graph.replay()
    assert y.tolist() == [24] * 10


def test_an_access_outside_names_the_kernel_line_program_and_argument():
    short, long = torch.zeros(10).npu(), torch.ones(16).npu()
    with faults(
        rf"scale, at {line_of(scale, 'tl.store')}, program \(2, 0, 0\) stores to byte 40.*`target`"
    ):
        scale[(4,)](long, short, 2.0, 16, 4)
        torch.npu.synchronize()
    with faults(rf"{line_of(scale, 'tl.load')}, program \(2, 0, 0\) loads from byte 40.*`source`"):
        scale[(4,)](short, long, 2.0, 16, 4)
        torch.npu.synchronize()
    scale[(4,)](short, short, 2.0, 10, 4)
    assert short.tolist() == [4] * 8 + [4, 4]


@triton.jit
def previous(source, target, unguarded, N: tl.constexpr):
    at = tl.arange(0, N)
    before = tl.load(source + at - 1)
    tl.store(target + at, tl.where(at == unguarded, -1, before))


def test_a_stray_load_that_is_discarded_only_warns(capfd):
    source, target = torch.arange(40).npu(), torch.zeros(40).long().npu()
    previous[(1,)](source, target, 0, 40)
    assert target.tolist() == list(range(-1, 39))
    assert "byte -8 of the allocation of the argument `source`" in capfd.readouterr().err
    with faults(rf"{line_of(previous, 'tl.load')}, .* loads from byte -8"):
        previous[(1,)](source, target, 2, 40)
        torch.npu.synchronize()


@triton.jit
def clear_through_table(table, N: tl.constexpr):
    row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(row + tl.arange(0, N), 0)


def test_pointers_from_a_table_are_checked_too():
    rows = [torch.ones(4).npu(), torch.ones(3).npu()]
    table = torch.tensor([row.data_ptr() for row in rows]).npu()
    clear_through_table[(2,)](table, 3)
    assert [row.tolist() for row in rows] == [[0, 0, 0, 1], [0, 0, 0]]
    with faults(r"program \(1, 0, 0\) stores to byte 12 of the allocation at 0x"):
        clear_through_table[(2,)](table, 4)
        torch.npu.synchronize()
    with faults("in no allocation"):
        clear_through_table[(1,)](torch.tensor([torch.ones(4).data_ptr()]).npu(), 4)
        torch.npu.synchronize()


def test_the_chips_limits(monkeypatch):
    x = torch.ones(65536).npu()
    with pytest.raises(RuntimeError, match="coreDim=65536 can't be greater than UINT16_MAX"):
        scale[(256, 256)](x, x, 1.0, 1, 1)
    monkeypatch.setenv("TRITON_ALL_BLOCKS_PARALLEL", "1")
    scale[(65536,)](x, x, 2.0, 65536, 1)
    scale[(1,)](x, x, 2.0, 65536, 49152)
    assert x.sum() == 2 * 65536 + 2 * 49152
    with pytest.raises(RuntimeError, match="ub overflow, requires 1572896 bits while 1572864 bits"):
        scale[(1,)](x, x, 2.0, 65536, 49153)
    with pytest.raises(
        ValueError, match=r"Pointer argument \(at 1\) cannot be accessed from Triton"
    ):
        scale[(1,)](x, x.cpu(), 2.0, 4, 4)
    with pytest.raises(RuntimeError, match="no arithmetic in float64"):
        scale[(1,)](x.view(torch.float64), x, 2.0, 4, 4)
    with pytest.raises(KeyError, match="maxnreg"):
        scale[(1,)](x, x, 2.0, 4, 4, multibuffer=True, maxnreg=4)
    with pytest.raises(ValueError, match="negative"):
        scale[(-1,)](x, x, 2.0, 4, 4)


@triton.jit
def in_assembly(x):
    return tl.inline_asm_elementwise("mov", "=r,r", [x], tl.float32, True, 1)


@triton.jit
def calls_assembly(x):
    tl.store(x, in_assembly(tl.load(x)))


def test_what_is_not_implemented_is_named_with_its_line():
    with pytest.raises(CompilationError, match=f"{line_of(in_assembly, 'mov')}: .*inline_asm"):
        calls_assembly[(1,)](torch.ones(1).npu())


def test_autotuning_takes_the_first_that_compiles_and_runs_once():
    blocks = [65536, 8, 4]
    configs = [triton.Config({"BLOCK": block, "multibuffer": False}) for block in blocks]
    tuned = triton.autotune(configs, key=["n"])(triton.heuristics({"factor": lambda _: 3.0})(scale))
    x = torch.ones(20).npu()
    tuned[lambda meta: (triton.cdiv(20, meta["BLOCK"]),)](x, x, n=20)
    assert tuned.best_config.kwargs["BLOCK"] == 8 and x.tolist() == [3] * 20


def test_libraries_find_the_chips_facts():
    from tbe.common.platform import get_soc_spec

    driver = triton.runtime.driver.active
    assert (driver.get_current_target().backend, get_soc_spec("UB_SIZE")) == ("npu", 192 * 1024)
    properties = driver.utils.get_device_properties(0)
    assert properties["num_vectorcore"] == 2 * properties["num_aicore"] > 0
    assert importlib.metadata.version("triton-ascend") == "3.2.2"
    assert "triton-ascend" not in {found.name for found in importlib.metadata.distributions()}


@pytest.mark.parametrize(("operator", "status"), [("+", 0), ("-", 1)])
def test_golden_takes_a_function_that_launches_a_kernel(tmp_path, capsys, operator, status):
    (tmp_path / "own.py").write_text(f"""
import torch, triton, triton.language as tl
@triton.jit
def kernel(a, b, out, n):
    at = tl.program_id(0) * 1000 + tl.arange(0, 1000)
    tl.store(out + at, tl.load(a + at, at < n) {operator} tl.load(b + at, at < n), at < n)
def launch(a, b):
    a, b = a.contiguous(), b.contiguous()
    out = torch.empty_like(a)
    kernel[(triton.cdiv(a.numel(), 1000),)](a, b, out, a.numel())
    return out
""")
    spec = tmp_path / "golden.py"
    spec.write_text("__golden__ = {'kernel': {'plus': 'f'}}\ndef f(a, b, **_): return a + b")
    kernel = f"--kernel={tmp_path}/own.py:launch"
    assert cli.main(["golden", str(spec), kernel, "--tensors", "--dtype=float16"]) == status
    assert ("--tensors" in capsys.readouterr().out) == bool(status)


def run_with_scale(tmp_path, program, **settings):
    """Triton needs a kernel's source in a file."""
    source = "import pytest, torch, triton\nimport triton.language as tl\n"
    (tmp_path / "main.py").write_text(
        source + inspect.getsource(scale.fn) + textwrap.dedent(program)
    )
    return run_python("import main", PYTHONPATH=str(tmp_path), **settings)


def test_the_checker_is_exact(tmp_path):
    run_with_scale(
        tmp_path,
        """
        x, y, side = torch.ones(16).npu(), torch.zeros(16).npu(), torch.npu.Stream()
        def on_two_streams(first_count):
            torch.npu.synchronize()
            scale[(4,)](x, y, 2.0, first_count, 4)
            with torch.npu.stream(side):
                y[9:].add_(1)
            torch.npu.synchronize()
        on_two_streams(9)
        with pytest.raises(RuntimeError, match="(?s)race.*scale"):
            on_two_streams(10)

        scale[(1, 2)](x, y, 2.0, 4, 4)  # Both programs store the same values.
        torch.npu.synchronize()
        with pytest.raises(RuntimeError, match=r"program .0, 1, 0. races with program .0, 0, 0."):
            scale[(1, 2)](y, y, 2.0, 4, 4)
            torch.npu.synchronize()
        """,
        SOFTNPU_CHECK="1",
    )


def test_limits_may_let_a_stray_load_pass(tmp_path):
    done = run_with_scale(
        tmp_path,
        """
        y = torch.ones(4).npu()
        scale[(1,)](torch.ones(3).npu(), y, 2.0, 4, 4)
        assert y.tolist() == [2, 2, 2, 0]
        """,
        SOFTNPU_LIMITS="warn",
    )
    assert "loads from byte 12" in done.stderr


def test_another_version_of_triton_gets_a_message(tmp_path):
    run_with_scale(
        tmp_path,
        """
        triton.__version__ = "3.9.0"
        with pytest.raises(NotImplementedError, match="3.9.0 is installed: run `pip install"):
            scale[(1,)](torch.ones(4).npu(), torch.ones(4).npu(), 2.0, 4, 4)
        """,
    )


def test_other_targets_keep_stock_rules():
    scale[(1,)](torch.ones(3).npu(), torch.ones(3).npu(), 2.0, 3, 3)
    signature = {
        "source": "*fp32",
        "target": "*fp32",
        "factor": "fp32",
        "n": "i32",
        "BLOCK": "constexpr",
    }
    source = triton.compiler.ASTSource(scale, signature, {"BLOCK": 3})
    with pytest.raises(CompilationError, match="power of 2"):
        triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 80, 32))


def test_without_a_device_triton_is_as_it_was():
    run_python(
        """
        import importlib.util, triton.language as tl
        assert importlib.util.find_spec("triton.language.extra.cann") is None
        assert not hasattr(tl.math, "tanh")
        """,
        SOFTNPU_DEVICES="0",
    )


def test_the_310p_has_no_driver_and_says_why():
    run_python(
        """
        import pytest, triton
        with pytest.warns(match="Ascend310P3 does not support Triton"):
            with pytest.raises(RuntimeError, match="0 active drivers"):
                triton.runtime.driver.active.get_current_target()
        """,
        SOFTNPU_SOC="Ascend310P3",
    )
