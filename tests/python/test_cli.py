import sys

import pytest

from helpers import softnpu_command


def test_info():
    done = softnpu_command("info", "--soc", "Ascend310P3", "--devices", "2", "--memory", "512M")
    rows = dict(line.split("  ", 1) for line in done.stdout.splitlines())
    assert rows["chip"].strip() == "Ascend310P3 (SoC version 202)"
    assert (rows["devices"].strip(), rows["memory"].strip()) == ("2", "0.5 GiB a device")
    assert "portable" in rows["instruction set"]


def test_run_passes_settings_arguments_and_the_exit_status():
    program = "import os, sys; print(os.environ['SOFTNPU_SOC'], sys.argv[1:]); sys.exit(3)"
    done = softnpu_command(
        "run", "--soc", "Ascend910B4", "--", sys.executable, "-c", program, "a b", "--soc"
    )
    assert (done.returncode, done.stdout) == (3, "Ascend910B4 ['a b', '--soc']\n")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["run"], 2, "needs a command"),
        (["run", "--", "no-such-program"], 127, "cannot run no-such-program"),
        (["info", "--soc", "H100"], 2, "Unsupported soc version: H100"),
    ],
)
def test_bad_usage(arguments, status, message):
    done = softnpu_command(*arguments)
    assert done.returncode == status
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_run_passes_the_limits():
    done = softnpu_command("run", "--limits", "strict", "--", "printenv", "SOFTNPU_LIMITS")
    assert done.stdout == "strict\n"
