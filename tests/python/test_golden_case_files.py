"""Every row of a case file runs or is reported, and the printed command repeats a failure."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from softnpu import cli
from softnpu.golden.escapes import shell_word

SPEC = "__golden__ = {'kernel': {'add_v2': 'add'}}\ndef add(a, b, **_): return a + b"


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """Runs the command. Returns its status, the names of the cases that ran, and its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))

    def run(*arguments):
        report = Path("report.json")
        report.write_text('{"results": []}')
        status = cli.main([*arguments, "--json", str(report)])
        cases = [result["case"] for result in json.loads(report.read_text())["results"]]
        return status, cases, "".join(capsys.readouterr())

    return run


def arguments_for(cases, spec=SPEC, path="cases.csv"):
    Path("golden.py").write_text(spec)
    Path(path).write_text(cases, "utf-8")
    return "golden", "golden.py", "--cases", path, "--pathway", "kernel"


@pytest.mark.parametrize(
    ("text", "cases"),
    [
        ("name,op,dtype,shapes\n#1,add_v2,int8,2 2\n# edge cases, odd, and even, too\n", ["#1"]),
        ("ticket,op,dtype,shapes\n#41,add_v2,int8,2 2\n", ["row 2"]),
        ('op,dtype,shapes,notes\nadd_v2,int8,2 2,"two\nlines, with, commas"\n', ["row 2"]),
        ('My cases\n\nop,dtype,shapes\n"add_v2" ,int8,2 2\n', ["row 4"]),
        (f"op,dtype,shapes\nadd_v2,int8,2 x 3{' ' * 120_000}2x3\n", ["row 2"]),
    ],
    ids=["hash in a name", "hash in a user's column", "two lines", "title", "padding"],
)
def test_every_case_runs(run, text, cases):
    assert run(*arguments_for(text))[:2] == (0, cases)


def test_a_case_that_is_commented_out_is_reported(run):
    status, cases, text = run(*arguments_for("op,dtype,shapes\n#add_v2,int8,1 1\nadd_v2,int8,2 2"))
    assert (status, cases) == (0, ["row 3"])
    assert "row 2 is commented out" in text


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('op,dtype,shapes,notes\nadd_v2,int8,1 1,"a\nadd_v2,int8,2 2,b\n', "row 2: a quote"),
        ('op;dtype;shapes;notes\nadd_v2;int8;1 1;"a\nadd_v2;int8;2 2;b"\n', "row 2: a quote"),
        ('op,dtype,shapes\nadd_v2,int8,1 1\n# see, "a\nadd_v2,int8,2 2\n', "row 3: a quote"),
        ("add_v2,int8,1 1\nop,dtype,shapes\nadd_v2,int8,2 2\n", "row 1 is a case above"),
        ("op,dtype,shapes\nadd_v2,int8,1 1\n#REF!,int8,2 2\n", "row 3, column op"),
        ("name,op,dtype,shapes\na,add_v2,int8,1 1\n#2,ad_v2,int8,2 2\n", "row 3, column op"),
        (f"op,dtype,shapes,high\nadd_v2,int8,1 1,{'9' * 400}\n", "row 2, column high"),
        ("op,dtype,shapes,low,high\nadd_v2,float64,1 1,-1e308,1e308\n", "too wide"),
    ],
    ids=range(8),
)
def test_a_file_that_would_lose_a_case_is_refused(run, text, complaint):
    status, cases, output = run(*arguments_for(text))
    assert (status, cases) == (2, [])
    assert complaint in output


@pytest.mark.parametrize("name", ["加\u3000法\xa01", "a\tb", "a\nb", "a\x1b[2J\u200d", "-$(x) 'y'"])
def test_the_printed_command_repeats_the_failure(run, name):
    text = f'op,dtype,shapes,name\nadd_v2,int8,2 2,"{name}"\nadd_v2,int8,2 2,other\n'
    _, _, output = run(*arguments_for(text, SPEC + " + 1", "my\u3000cases.csv"))
    command = output.partition("repeat: ")[2].partition("\n")[0]
    assert run(*shlex.split(command)[1:])[:2] == (1, [name])


def test_the_printed_command_keeps_the_settings(run):
    arguments = arguments_for("op,dtype,shapes\nadd_v2,int8,2 2\n", SPEC + " + 1")
    _, _, output = run(*arguments, "--schedule=random:3", "--check", "--limits=strict")
    assert "--schedule=random:3 --check --limits=strict" in output


def test_a_path_with_control_characters_survives_the_shell():
    path = "it's\ta\\b\n\u200b7\x1b"
    assert shell_word(path).isprintable()
    printed = subprocess.check_output(["bash", "-c", f"printf %s {shell_word(path)}"])
    assert printed == os.fsencode(path)
