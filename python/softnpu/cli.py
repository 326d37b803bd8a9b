"""The `softnpu` command."""

import argparse
import os
import sys
from collections.abc import Sequence

# Option: the variable that it sets, and its help.
_SETTINGS = {
    "soc": ("SOFTNPU_SOC", "the chip, such as Ascend910B1 or Ascend310P3"),
    "devices": ("SOFTNPU_DEVICES", "how many devices, from 0 to 16"),
    "memory": ("SOFTNPU_MEMORY", "each device's memory, such as 256M or 32G"),
}


def _parser() -> argparse.ArgumentParser:
    settings = argparse.ArgumentParser(add_help=False)
    for option, (variable, text) in _SETTINGS.items():
        settings.add_argument(f"--{option}", help=f"{text} ({variable})")

    parser = argparse.ArgumentParser(prog="softnpu", description="A software Ascend NPU.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    info = commands.add_parser("info", parents=[settings], help="describe the device")
    info.set_defaults(handler=_info)
    run = commands.add_parser("run", parents=[settings], help="run a command with these settings")
    run.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND ...")
    run.set_defaults(handler=_run)
    return parser


def _info(arguments: argparse.Namespace) -> int:
    from torch_npu import _C, npu, version

    rows = {
        "softnpu": f"{version.__version__} (a software NPU; toolkit {version.cann})",
        "chip": f"{_C.chip().name} (SoC version {_C._npu_get_soc_version()})",
        "devices": npu.device_count(),
        "memory": f"{_C.device_memory() / 2**30:.4g} GiB a device",
        "instruction set": f"{_C.apply_isa_setting()} (of {', '.join(_C.available_isas())})",
    }
    for label, value in rows.items():
        print(f"{label:<17}{value}")
    return 0


def _run(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        return _fail("run needs a command, as in: softnpu run --soc Ascend310P3 -- python app.py")
    try:
        os.execvp(command[0], command)
    except OSError as error:
        return _fail(f"cannot run {command[0]}: {error.strerror}", status=127)


def _fail(message: str, status: int = 2) -> int:
    print(f"softnpu: {message}", file=sys.stderr)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    for option, (variable, _) in _SETTINGS.items():
        if (value := getattr(arguments, option)) is not None:
            os.environ[variable] = value
    try:
        return int(arguments.handler(arguments))
    except (ImportError, RuntimeError) as error:
        return _fail(str(error).partition("\n[ERROR]")[0])
