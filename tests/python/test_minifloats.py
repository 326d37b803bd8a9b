"""Runs the tests of float8, float4 and MX, which need a process that plays the 950."""

from pathlib import Path

from helpers import run_python


def test_on_the_950():
    cases = Path(__file__).with_name("minifloat_cases.py")
    program = f"""
        import contextlib, sys, pytest
        with contextlib.redirect_stdout(sys.stderr):
            sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", {str(cases)!r}]))
    """
    assert " passed" in run_python(program, SOFTNPU_SOC="Ascend950PR_9599").stderr
