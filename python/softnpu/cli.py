"""The `softnpu` command."""

import argparse
import contextlib
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from softnpu import lone_rank, settings, toolkit, torch_support


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    settings.add_options(common.add_argument)

    parser = argparse.ArgumentParser(prog="softnpu", description="A software Ascend NPU.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    info = commands.add_parser("info", parents=[common], help="describe the device")
    info.add_argument("--cflags", action="store_true", help="print the C API's compiler flags")
    info.add_argument("--libs", action="store_true", help="print the C API's linker flags")
    info.set_defaults(handler=_info)
    run = commands.add_parser("run", parents=[common], help="run a command with these settings")
    run.add_argument(
        "--report",
        dest="reports",
        action="append",
        metavar="FILE",
        help="write the findings to a .html, .json or .sarif file; may be repeated",
    )
    run.add_argument(
        "--ranks", type=int, metavar="N", help="with --dry: run as one of N ranks, with no others"
    )
    run.add_argument("--rank", type=int, metavar="R", help="which of the --ranks (default 0)")
    run.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND ...")
    run.set_defaults(handler=_run)
    explain = commands.add_parser("explain", help="print an operator's rules for each chip")
    explain.add_argument("operator", metavar="OPERATOR", help="such as npu_rms_norm or aten::addmm")
    explain.set_defaults(handler=_explain)
    _add_golden_options(
        commands.add_parser("golden", parents=[common], help="check operators against golden specs")
    )
    requirements = commands.add_parser(
        "requirements", help="print a project's requirements, rewritten to keep softnpu and torch"
    )
    requirements.add_argument(
        "-r",
        dest="files",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="a requirements file; may be repeated",
    )
    requirements.add_argument(
        "projects", nargs="*", metavar="PROJECT[EXTRAS]", help="an installed project's name"
    )
    requirements.set_defaults(handler=_requirements)
    vllm = commands.add_parser("install-vllm", help="install vLLM and vllm-ascend beside softnpu")
    vllm.add_argument(
        "checkout", nargs="?", type=Path, help="a checkout of vllm-ascend (default: PyPI's newest)"
    )
    vllm.set_defaults(handler=_install_vllm)
    return parser


def _add_golden_options(golden: argparse.ArgumentParser) -> None:
    def seed(text: str) -> int:
        if int(text) < 0:
            raise ValueError(text)
        return int(text)

    add = golden.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="a spec file, or a folder of them")
    add(
        "--cases",
        type=Path,
        metavar="FILE.csv",
        help="your own cases, in place of the generated ones",
    )
    add("--kernel", metavar="MODULE:FUNCTION", help="your own kernel, in place of softnpu's")
    add("--tensors", action="store_true", help="give --kernel device tensors, not NumPy arrays")
    for option in ("op", "dtype", "case"):
        add(f"--{option}", action="append", default=[], help=f"only this {option}; may be repeated")
    add(
        "--pathway",
        action="append",
        choices=["kernel", "graph", "aclnn", "e2e"],
        help="only this pathway; may be repeated",
    )
    add("--seed", type=seed, default=0, help="for the inputs (default 0)")
    add("--json", type=Path, metavar="FILE", help="write every result as JSON")
    add("--junit", type=Path, metavar="FILE", help="write every result as JUnit XML")
    golden.set_defaults(handler=_golden)


def _explain(arguments: argparse.Namespace) -> int:
    from softnpu import explain

    return explain.main(arguments.operator)


def _golden(arguments: argparse.Namespace) -> int:
    if settings.as_arguments("dry"):
        return _fail("golden compares numbers, which a dry run does not compute")
    os.environ.setdefault("SOFTNPU_DEVICES", "1")  # The default is 0 on a machine with a GPU.
    from softnpu.golden import runner

    return runner.main(arguments)


def _info(arguments: argparse.Namespace) -> int:
    if arguments.cflags or arguments.libs:
        print(
            shlex.join(
                toolkit.compiler_flags() * arguments.cflags
                + toolkit.linker_flags() * arguments.libs
            )
        )
        return 0

    import torch
    from packaging.version import Version

    from torch_npu import _C, npu, version

    untried = f" (untried: softnpu was tried up to {torch_support.NEWEST_TRIED})"
    rows = {
        "softnpu": f"{version.__version__} (a software NPU; toolkit {version.cann})",
        "torch": torch.__version__ + untried * torch_support.is_untried(Version(torch.__version__)),
        "chip": f"{_C.chip().name} (SoC version {_C._npu_get_soc_version()})",
        "devices": npu.device_count(),
        "memory": f"{_C.device_memory() / 2**30:.4g} GiB a device",
        "instruction set": f"{_C.apply_isa_setting()} (of {', '.join(_C.available_isas())})",
    }
    for label, value in rows.items():
        print(f"{label:<17}{value}")
    return 0


def _requirements(arguments: argparse.Namespace) -> int:
    from softnpu import requirements

    if not arguments.files and not arguments.projects:
        return _fail("requirements needs -r FILE, or the name of an installed project")
    print(*requirements.beside_softnpu(arguments.files, arguments.projects), sep="\n")
    return 0


def _install_vllm(arguments: argparse.Namespace) -> int:
    from softnpu.vllm import install

    install.install(arguments.checkout)
    return 0


def _run(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command or not command[0]:
        return _fail("run needs a command, as in: softnpu run --soc Ascend310P3 -- python app.py")
    if arguments.ranks is not None or arguments.rank is not None:
        os.environ.update(lone_rank.environment(arguments.ranks, arguments.rank or 0))
    toolkit.put_on_paths()
    for name, value in torch_support.settings_for_vllm().items():
        os.environ.setdefault(name, value)
    if arguments.reports:
        return _run_and_report(command, arguments.reports)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        return _cannot_run(command, error)


def _run_and_report(command: list[str], reports: list[str]) -> int:
    from softnpu.report import Recording, child

    with child.signals_held(), contextlib.closing(Recording(reports)) as recording:
        try:
            status = child.run(command)
        except OSError as error:
            status = _cannot_run(command, error)
        lines, written = recording.write(command, status)
    with contextlib.suppress(OSError):  # The terminal or the pipe may be gone by now.
        print(*(f"softnpu: {line}" for line in lines), sep="\n", file=sys.stderr, flush=True)
    if status < 0:
        return child.die_of(-status)
    return 2 if status == 0 and not written else status


def _cannot_run(command: list[str], error: OSError) -> int:
    return _fail(f"cannot run {command[0]}: {error.strerror}", status=127)


def _fail(message: str, status: int = 2) -> int:
    print(f"softnpu: {message}", file=sys.stderr)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    settings.apply(arguments)
    try:
        return int(arguments.handler(arguments))
    except (ImportError, RuntimeError) as error:
        return _fail(str(error).partition("\n[ERROR]")[0])
