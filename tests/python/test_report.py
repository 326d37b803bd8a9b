"""The report: first from records written by hand, then from programs that use the device."""

import contextlib
import json
import os
import pty
import shutil
import signal
import struct
import subprocess
import sys
import textwrap
from html.parser import HTMLParser
from pathlib import Path

import pytest

from helpers import clean_environment
from softnpu.report import Recording

FAMILIES = ["910", "310P", "A2", "310B", "A3", "950"]
REPORTS = ["report.json", "report.sarif", "report.html"]
SOFTNPU_RUN = [sys.executable, "-m", "softnpu", "run"]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
# A shell command that records, as a process would, what `write_records` left in ./records.
REPLAY = 'cp records/* "$_SOFTNPU_FINDINGS"'


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("SOFTNPU_LIMITS", "_SOFTNPU_FINDINGS", "_SOFTNPU_REPORTS"):
        monkeypatch.delenv(variable, raising=False)


def entry(kind="refused", **fields):
    blank = dict.fromkeys(["rule", "site", "library_site", "source", "instead"], "")
    chip = {"chip": "Ascend910B1", "family": "A2", "chips": FAMILIES}
    return {"kind": kind, "operator": "npu_x", "message": "No.", **blank, **chip, **fields}


def write_records(folder, name, entries, counts=()):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.jsonl").write_text("".join(json.dumps(each) + "\n" for each in entries))
    with (folder / f"{name}.counts").open("wb") as file:
        file.write(struct.pack(f"={len(counts)}Q", *counts))
        file.truncate(2**20)


@contextlib.contextmanager
def recording(status=0):
    """Yields the folder for the records, and writes all three reports afterwards."""
    with contextlib.closing(Recording(REPORTS)) as started:
        yield Path(os.environ["_SOFTNPU_FINDINGS"])
        started.write(["python", "app.py"], status)


def report_of(*entries, status=0):
    with recording(status) as folder:
        write_records(folder, "only", entries)
    return load()


def load(name="report.json"):
    return json.loads(Path(name).read_bytes())


def execute(*command):
    return subprocess.run(
        command, env=clean_environment(), capture_output=True, text=True, timeout=300
    )


def reporting(*command, options=()):
    return [*SOFTNPU_RUN, *options, "--report", "report.json", "--", *command]


def test_processes_are_merged_and_counts_added():
    first = entry(
        rule="x-rank", site="/a:b/app.py:7", library_site="/lib.py:90", source="S", instead="I"
    )
    with recording() as folder:
        write_records(folder, "a", [entry("sync"), first, entry("operator")], [4, 2**40, 5])
        write_records(folder, "b", [entry("operator"), first | {"message": "Other."}], [6, 3])
    report = load()
    assert report["findings"][0] == {
        "kind": "refused",
        "rule": "x-rank",
        "operator": "npu_x",
        "message": "No.",
        "file": "/a:b/app.py",
        "line": 7,
        "library_file": "/lib.py",
        "library_line": 90,
        "count": 2**40 + 3,
        "chips": FAMILIES,
        "source": "S",
        "instead": "I",
    }
    (wait,) = report["findings"][1:]
    assert (wait["file"], wait["line"], wait["count"]) == (None, None, 4)
    assert (report["version"], report["operators"]) == (1, {"npu_x": 11})
    assert not folder.exists() and "_SOFTNPU_FINDINGS" not in os.environ


@pytest.mark.parametrize(
    "difference",
    [
        {"kind": "documented"},
        {"rule": "other"},
        {"operator": "npu_y"},
        {"site": "app.py:2"},
        {"library_site": "lib.py:2"},
        {"chips": ["A2"]},
    ],
)
def test_distinct_findings_stay_apart(difference):
    assert len(report_of(entry(), entry(**difference))["findings"]) == 2


def test_what_a_crash_leaves_is_read():
    with recording() as folder:
        line = json.dumps(entry(message="a?b")).encode().replace(b"?", b"\xff\xe2\x80\xa8")
        (folder / "no-counts.jsonl").write_bytes(line + b"\n" + line[:40])
        (folder / "empty.jsonl").touch()
    (finding,) = load()["findings"]
    assert (finding["message"], finding["count"]) == ("a\ufffd\u2028b", 1)


def test_each_family_is_judged_by_its_own_findings():
    report = report_of(
        entry("refused", chips=["310P"]),
        entry("documented", chips=["310P", "A2"]),
        entry("cpu-fallback"),
    )
    assert [each["kind"] for each in report["findings"]] == ["documented", "cpu-fallback"]
    assert [each["kind"] for each in report["other_chips_findings"]] == ["refused"]
    expected = dict.fromkeys(FAMILIES, "clear") | {"310P": "fails", "A2": "at-risk"}
    assert report["verdicts"] == expected


def test_a_finding_applies_if_any_process_stood_in_for_its_chip():
    on_a2 = entry(chips=["310P"])
    on_310p = on_a2 | {"chip": "Ascend310P3", "family": "310P"}
    report = report_of(on_a2, on_310p, on_a2)
    assert [each["count"] for each in report["findings"]] == [3]
    assert report["chips"] == {"Ascend310P3": "310P", "Ascend910B1": "A2"}


@pytest.mark.parametrize(
    ("kinds", "status", "limits", "verdict", "reason"),
    [
        ([], 0, "warn", "untested", "nothing was checked"),
        (["operator"], 1, "warn", "incomplete", "exited with status 1"),
        (["documented"], -9, "warn", "incomplete", "killed by SIGKILL"),
        (["operator"], 0, "off", "incomplete", "SOFTNPU_LIMITS was off"),
        (["missing"], 0, "warn", "incomplete", "softnpu lacks"),
        (["race"], 1, "warn", "fails", "exited with status 1"),
    ],
)
def test_a_run_that_proves_little_is_no_pass(monkeypatch, kinds, status, limits, verdict, reason):
    monkeypatch.setenv("SOFTNPU_LIMITS", limits)
    report = report_of(*map(entry, kinds), status=status)
    assert set(report["verdicts"].values()) == {verdict}
    page = Path("report.html").read_text()
    assert reason in page and "No known obstacle" not in page
    assert reason in Path("report.sarif").read_text()


def test_sarif_has_this_chips_findings_with_relative_paths(tmp_path):
    report_of(
        entry(rule="r", site=f"{tmp_path}/my app/a#1.py:3", library_site="/lib/b.py:4"),
        entry("sync", message="{0} [a](b)"),
        entry(rule="elsewhere", chips=["310P"]),
    )
    (run,) = load("report.sarif")["runs"]
    refused, wait = run["results"]
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == ["refused/r", "sync"]
    assert (refused["ruleId"], refused["level"], wait["level"]) == ("refused/r", "error", "note")
    assert refused["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20app/a%231.py", "uriBaseId": "SRCROOT"},
        "region": {"startLine": 3},
    }
    library = refused["relatedLocations"][0]["physicalLocation"]
    assert library["artifactLocation"] == {"uri": "file:///lib/b.py"}
    assert run["originalUriBaseIds"]["SRCROOT"]["uri"] == f"{tmp_path.as_uri()}/"
    assert wait["message"]["text"] == "npu_x: {{0}} [a] (b)"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.anchors, self.text = set(), set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links |= {value for name, value in attributes if name in ("href", "src")}
        self.anchors |= {f"#{value}" for name, value in attributes if name == "id"}

    def handle_data(self, data):
        self.text += data


def test_the_page_quotes_the_source_and_links_only_to_itself():
    Path("app.py").write_text("".join(f"statement_{number}()\n" for number in range(1, 10)))
    report_of(
        entry(site="app.py:5", instead="Pad it.", source="A page."),
        entry("sync", site="app.py:99", library_site="<string>:1"),
        entry(site="gone.py:1", chips=["310P"]),
        entry("operator", operator="aten::add"),
    )
    page = Page(Path("report.html").read_text())
    assert [n for n in range(1, 10) if f"statement_{n}()" in page.text] == [3, 4, 5, 6, 7]
    for words in ("Pad it.", "A page.", "app.py:99", "gone.py:1", "aten::add"):
        assert words in page.text
    assert page.links and page.links <= page.anchors


def as_written(path):
    return path.read_text()


def as_chromium_reads_it(path):
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # It has no sandbox for root.
    profile = f"--user-data-dir={path.parent / 'profile'}"
    done = execute(browser, "--headless", *offline, *as_root, profile, "--dump-dom", path.as_uri())
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("read", [as_written, as_chromium_reads_it])
def test_markup_stays_text(tmp_path, read):
    fields = ["message", "operator", "rule", "source", "instead", "chip"]
    texts = {field: f'"></pre><script>{field}</script>&amp;' for field in fields}
    source = Path("<img src=x>.py")
    source.write_text("</code><iframe>line</iframe>\n")
    report_of(entry(site=f"{source}:1", **texts), entry("operator", operator="<video>"))
    page = Page(read(tmp_path / "report.html"))
    assert not page.tags & {"script", "img", "iframe", "video"}
    for text in [*texts.values(), f"{source}:1", source.read_text(), "<video>"]:
        assert text in page.text


def test_run_keeps_the_status_and_prints_a_short_summary():
    entries = [entry(site=f"app.py:{line}", message="No\x1b.\nMore.") for line in range(1, 41)]
    write_records("records", "a", entries)
    command = ["sh", "-c", f"{REPLAY}; echo out; exit 3"]
    done = execute(*reporting(*command, options=["--report", "page.HTML"]))
    assert (done.returncode, done.stdout) == (3, "out\n")
    assert "40 refused calls" in done.stderr and "app.py:1: refused: npu_x: No" in done.stderr
    assert len(done.stderr.splitlines()) < 15 and "\x1b" not in done.stderr
    assert (load()["command"], load()["exit_status"]) == (command, 3)
    assert Path("page.HTML").exists()


def test_the_summary_prints_no_line_twice():
    repeats = [entry(site="app.py:1", library_site=f"lib.py:{line}") for line in range(1, 4)]
    write_records("records", "a", repeats + [entry(site=f"b.py:{line}") for line in range(1, 7)])
    printed = execute(*reporting("sh", "-c", REPLAY)).stderr
    assert printed.count("app.py:1:") == 1 and "and 2 more" in printed


@pytest.mark.parametrize("name", ["KILL", "INT", "PIPE"])
def test_run_dies_as_the_command_died(name):
    number = signal.Signals[f"SIG{name}"]
    # A test that runs in the background inherits an ignored SIGINT.
    done = execute(*reporting("env", "--default-signal", "sh", "-c", f"kill -{name} $$"))
    assert done.returncode == -number and "Traceback" not in done.stderr
    assert (load()["exit_status"], load()["signal"]) == (128 + number, number.name)


# Exits with 10 plus the number of signals that it got.
COUNT_SIGNALS = """
import signal, sys
both = {signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, both)
print("ready", flush=True)
count = 0
while signal.sigtimedwait(both, 1 if count else 60):
    count += 1
sys.exit(10 + count)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_run_passes_a_signal_on_and_still_reports(number):
    command = reporting(sys.executable, "-c", COUNT_SIGNALS)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
    assert process.returncode == load()["exit_status"] == 11


def test_ctrl_c_reaches_the_command_once():
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", *reporting(sys.executable, "-c", COUNT_SIGNALS)]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        os.write(keyboard, b"\x03")
    os.close(keyboard)
    os.close(terminal)
    assert process.returncode == load()["exit_status"] == 11


def test_run_without_a_report_becomes_the_command():
    command = [*SOFTNPU_RUN, "--", "sh", "-c", "echo $$"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert int(process.stdout.read()) == process.pid


def test_a_command_that_cannot_start_leaves_no_stale_report():
    report_of(entry("operator"))
    done = execute(*reporting("no-such-program"))
    assert done.returncode == 127 and "cannot run no-such-program" in done.stderr
    assert load()["verdicts"]["A2"] == "untested"


@pytest.mark.parametrize(
    ("name", "reason"),
    [("a.txt", ".html, .json, .sarif"), ("absent/a.json", "No such"), ("a.html", "Is a directory")],
)
def test_a_bad_path_is_refused_first_and_nothing_is_touched(name, reason):
    Path("a.html").mkdir()
    Path("old.json").write_text("old")
    options = ["--report", "old.json", "--report", "new.json", "--report", name]
    done = execute(*reporting("touch", "started", options=options))
    assert done.returncode == 2 and reason in done.stderr and "Traceback" not in done.stderr
    assert sorted(os.listdir()) == ["a.html", "old.json"] and Path("old.json").read_text() == "old"


def test_a_report_that_fails_late_fails_the_run_but_not_the_other_reports():
    done = execute(*reporting("mkdir", "late.json", options=["--report", "late.json"]))
    assert done.returncode == 2 and "cannot write a report to late.json" in done.stderr
    assert load()["exit_status"] == 0


def test_an_outer_report_sees_the_findings_of_an_inner_one():
    write_records("records", "a", [entry()])
    execute(*reporting(*SOFTNPU_RUN, "--report", "inner.json", "--", "sh", "-c", REPLAY))
    assert len(load()["findings"]) == len(load("inner.json")["findings"]) == 1


def test_reporting_imports_no_torch():
    program = "import sys, softnpu.cli, softnpu.report; sys.exit('torch' in sys.modules)"
    assert execute(sys.executable, "-c", program).returncode == 0


def test_pytest_refuses_a_bad_path():
    done = execute(*PYTEST, "--softnpu-report", "report.txt")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR and "extension" in done.stderr


def test_pytest_gathers_from_every_worker_even_one_that_crashes():
    Path("test_it.py").write_text(
        textwrap.dedent("""\
        import os, pytest, shutil, torch
        @pytest.mark.parametrize("crash", [False, True])
        def test_it(crash):
            assert shutil.which("npu-smi")
            torch.ones(1, device="npu").item()
            if crash:
                os._exit(1)
        """)
    )
    done = execute(*PYTEST, "-n2", "--max-worker-restart=0", "--softnpu-report", "report.json")
    assert done.returncode == load()["exit_status"] == 1, done.stdout
    assert places(load()) == [("sync", "test_it.py", 5, 2)]
    assert "test_it.py:5: sync" in done.stdout


def run_program(program, *options):
    Path("app.py").write_text(textwrap.dedent(program))
    done = execute(*reporting(sys.executable, "app.py", options=options))
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return load()


def places(report):
    return [
        (each["kind"], Path(each["file"]).name, each["line"], each["count"])
        for each in report["findings"]
    ]


def test_two_processes_of_which_one_is_killed():
    report = run_program("""\
        import os, signal, subprocess, sys, torch
        x = torch.ones(1, device="npu")
        for _ in range(100):
            x.neg().item()
        if len(sys.argv) == 1:
            subprocess.run([sys.executable, __file__, "child"], check=True)
            os.kill(os.getpid(), signal.SIGKILL)
        """)
    assert places(report) == [("sync", "app.py", 4, 200)]
    assert report["operators"]["aten::neg"] == 200
    assert (report["signal"], report["verdicts"]["A2"]) == ("SIGKILL", "incomplete")


def test_a_race_a_fault_and_a_missing_operator_are_found_though_caught():
    report = run_program(
        """\
        import contextlib, torch, torch_npu
        x = torch.ones(4, device="npu")
        with contextlib.suppress(RuntimeError):
            x.index_select(0, torch.full((1,), 9, device="npu"))
            torch.npu.synchronize()
        with contextlib.suppress(RuntimeError):
            x.mul_(2)
            with torch.npu.stream(torch.npu.Stream()):
                x.sum()
            torch.npu.synchronize()
        with contextlib.suppress(AttributeError, NotImplementedError):
            torch_npu.npu_attention_to_ffn(x)
        """,
        "--check",
    )
    assert places(report) == [
        ("fault", "app.py", 4, 1),
        ("race", "app.py", 9, 1),
        ("missing", "app.py", 12, 1),
    ]
    assert set(report["verdicts"].values()) == {"fails"}


def test_bfloat16_on_an_a2_fails_the_310p():
    report = run_program("""\
        import torch
        x = torch.ones(4, 4, dtype=torch.bfloat16, device="npu")
        x @ x
        """)
    assert report["findings"] == []
    assert (report["verdicts"]["A2"], report["verdicts"]["310P"]) == ("clear", "fails")
    assert any("310P" in each["chips"] for each in report["other_chips_findings"])
