import json
import shlex
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest

import softnpu
import torch_npu
from softnpu import cli
from softnpu.golden.errors import SpecError
from softnpu.golden.standards import Standard

SPECS = Path(__file__).parents[2] / "specs"


@pytest.fixture
def golden(tmp_path, capsys, monkeypatch):
    """Runs the command, and gives its status, its results and what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        report = tmp_path / "report.json"
        report.unlink(missing_ok=True)
        status = cli.main(["golden", *map(str, arguments), "--json", str(report)])
        results = json.loads(report.read_text())["results"] if report.exists() else None
        return status, results, "".join(capsys.readouterr())

    return run


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(textwrap.dedent(text))
    return name


@pytest.mark.parametrize(
    ("op", "dtypes", "present"),
    [
        ("add_v2", 9, {"kernel", "graph"}),
        ("tensor_redirect", 11, {"kernel", "graph"}),
        ("bucketize", 9, {"kernel", "graph", "aclnn", "e2e"}),
        ("matmul", 3, {"kernel", "graph", "aclnn", "e2e"}),
        ("fused_infer_attention_score", 2, {"kernel", "graph", "e2e"}),
    ],
)
def test_our_specs_pass(golden, isa, op, dtypes, present):
    status, results, text = golden(SPECS / op)
    assert status == 0, text
    assert len({(row["dtype"], row["pathway"]) for row in results}) == 4 * dtypes
    for row in results:
        assert row["status"] == ("passed" if row["pathway"] in present else "absent")


WRONG_KERNELS = """
    import numpy as np

    def bits(x):
        return x.reshape(-1).view(f"u{x.itemsize}")

    def right(x):
        return x.copy()

    def flipped_bit(x):
        x = x.copy()
        bits(x)[5:6] ^= 1
        return x

    def negative_zero(x):
        return np.where(x == 0, -np.zeros_like(x), x)

    def plain_nan(x):
        return np.where(x != x, np.full_like(x, np.nan), x)

    def wrong_last(x1, x2):
        total = np.array(x1 + x2, order="C")
        total.reshape(-1)[-1:] += 1
        return total

    def wider(x1, x2):
        return x1.astype(np.float64) + x2

    def narrow_sum(left, right):
        total = np.zeros((len(left), right.shape[1]), np.float16)
        for step in range(len(right)):
            total += left[:, step, None] * right[step]
        return total
"""


@pytest.mark.parametrize(
    ("op", "dtype", "kernel", "case", "complaint"),
    [
        ("tensor_redirect", "uint64", "flipped_bit", "odd", "worst element [0, 0, 5]"),
        ("tensor_redirect", "float32", "negative_zero", "special", "-0.0 (0x80000000)"),
        ("tensor_redirect", "float16", "plain_nan", "special", "golden nan (0x7e05)"),
        ("matmul", "float16", "narrow_sum", "large", "cross_check L0"),
        ("add_v2", "bf16", "wrong_last", "large", "worst element [256, 520]"),
        ("add_v2", "complex64", "wrong_last", "large", "stat_rel_err: the largest relative"),
        ("add_v2", "int16", "wrong_last", "odd", "binary_equal"),
        ("add_v2", "float32", "wider", "odd", "should be float32"),
    ],
)
def test_wrong_kernels_fail_and_the_command_repeats_it(golden, op, dtype, kernel, case, complaint):
    write("wrong.py", WRONG_KERNELS)
    status, results, text = golden(
        SPECS / op,
        "--dtype",
        dtype,
        "--kernel",
        f"wrong.py:{kernel}",
        "--seed",
        7,
        "--pathway",
        "kernel",
    )
    (row,) = (row for row in results if row["case"] == case)
    assert (status, row["status"]) == (1, "failed")
    assert complaint in row["message"] and complaint in text
    assert golden(*shlex.split(row["command"])[2:])[:2] == (1, [row])


def test_a_users_own_operator_with_a_legacy_spec(golden):
    write("own_kernels.py", WRONG_KERNELS)
    spec = write("ops/same.py", "__golden__ = {'kernel': {'same': 'f'}}\ndef f(x, **_): return x")
    write("ops/not_a_spec.py", "raise SystemExit")
    status, results, _ = golden("ops")
    assert (status, {row["status"] for row in results}) == (2, {"absent"})
    status, results, _ = golden(spec, "--kernel", "own_kernels:right")
    assert status == 0
    assert {row["standard"] for row in results if row["dtype"] == "int8"} == {"binary_equal", ""}


def test_standards_at_their_edges():
    exact = np.full(100, 1.0)
    ours = exact.astype(np.float32)
    assert Standard("stat_rel_err").judge(ours + 2**-14, ours) is None
    assert "mean" in Standard("stat_rel_err").judge(ours + 2**-12, ours).measure
    assert "NaN" in Standard("stat_rel_err").judge(ours * np.inf, ours).measure
    third = ours + 2**-16
    assert Standard("cross_check", "L0").judge(ours + 1.75 * 2**-16, exact, third) is None
    assert Standard("cross_check", "L1").judge(ours + 1.75 * 2**-16, exact, third).limit == 1.5
    assert "small" in Standard("cross_check", "L0").judge(ours * 1e-6, exact * 0, ours * 0).measure
    with pytest.raises(SpecError, match="disagrees with itself"):
        Standard("cross_check", "L0").judge(ours, 2 * exact, ours)


CLASS = """
__spec__ = {"add_v2": "Add"}
class Add:
    tolerance = {"int8": {"standard": "binary_equal"}}
    golden = staticmethod(lambda a, b, **_: [a + b])
"""


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("import nothing_like_it", "nothing_like_it"),
        ("raise SystemExit(0)", "SystemExit"),
        (CLASS.replace('"Add"', '"Sum"'), "'Sum'"),
        (CLASS.replace("binary_equal", "close"), "unknown standard 'close'"),
        (CLASS.replace("[a + b]", "[a + b, a]"), "2 outputs"),
        (CLASS.replace("[a + b]", "a + b"), "must return a list"),
    ],
)
def test_a_broken_spec_is_an_error_and_others_run(golden, text, cause):
    status, results, _ = golden(
        write("broken.py", text), SPECS / "tensor_redirect", "--dtype", "int8"
    )
    errors = [row["message"] for row in results if row["status"] == "error"]
    assert status == 1
    assert errors and all("broken.py" in error and cause in error for error in errors)
    assert {row["op"] for row in results if row["status"] == "passed"} == {"tensor_redirect"}


CASES = """op,dtype,shapes,name,low,high,attributes
add_v2,bf16,2x3 1x3,rows,-0.5,0.5,
add_v2,float16 float32,2 2,mixed,,,
bucketize,int32,scalar 9,,,,"{""right"": true}"
"""


@pytest.mark.parametrize(
    "text",
    [
        CASES,
        "\ufeff" + CASES.replace("\n", ",,\r\n") + ",,,\r\n",
        CASES.replace(",", ";").replace("0.5", "0,5").replace("op;", " Op ;"),
        CASES.replace(",", "\t").replace("2x3", "2 \N{MULTIPLICATION SIGN} 3"),
    ],
)
def test_case_files_as_spreadsheets_save_them(golden, text):
    Path("cases.csv").write_text(text, newline="")
    status, results, _ = golden(SPECS, "--cases", "cases.csv", "--pathway", "kernel")
    assert status == 0
    assert [(row["case"], row["dtype"]) for row in results] == [
        ("rows", "bfloat16"),
        ("mixed", "float16"),
        ("row 4", "int32"),
    ]
    assert "float16 and float32" in results[1]["message"]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("bf16", "float7", "row 2, column dtype"),
        ("2x3", "2x-3", "row 2, column shapes"),
        ("2x3 1x3", "100000x1 100000", "limit is 33,554,432"),
        ("-0.5", "low", "row 2, column low"),
        ("-0.5", "9", "row 2, column low"),
        ("true", "yes", "row 4, column attributes"),
        ("bucketize", "bucket", "row 4, column op"),
        ("high", "hihg", "column hihg"),
    ],
)
def test_a_bad_cell_is_named(golden, old, new, complaint):
    status, results, text = golden(SPECS, "--cases", write("cases.csv", CASES.replace(old, new)))
    assert (status, results) == (2, None)
    assert complaint in text


def test_junit_keeps_users_text_as_text(golden):
    write("cases.csv", "op,dtype,shapes,name\nadd_v2,int8,2 2,<a>&\x1b[2J\n")
    spec = write("spec.py", CLASS.replace("[a + b]", "[a + b + 1]"))
    _, _, text = golden(spec, "--cases", "cases.csv", "--junit", "out/junit.xml")
    suite = ElementTree.parse("out/junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["4", "2", "2"]
    assert suite.find("testcase[failure]").get("name") == "int8 <a>&\\x1b[2J"
    assert "\x1b" not in text


def test_kernels_on_numpy_arrays():
    left = np.arange(6, dtype=np.float32).reshape(2, 3).astype(ml_dtypes.bfloat16)[:, ::-1]
    assert softnpu.kernels.run("add_v2", left, left[0]).tolist() == [[4, 2, 0], [7, 5, 3]]
    assert softnpu.kernels.run("add_v2", np.int8(127), np.int8(1)) == -128
    with pytest.raises(RuntimeError, match="int8 and int16"):
        softnpu.kernels.run("add_v2", np.int8(1), np.int16(1))
    assert not hasattr(torch_npu, "add_v2") and not hasattr(torch_npu, "npu_add_v2")
