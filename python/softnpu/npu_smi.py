"""Answers the npu-smi queries that projects use to detect a chip and its model."""

import ctypes
import os
import sys
from collections.abc import Mapping, Sequence

from softnpu import toolkit

_HBM = 1
_USAGE = "softnpu's npu-smi answers only `info`, `info -l` and `info -t board -i N [-c 0]`"


def _fields(fields: Mapping[str, object]) -> str:
    return "".join(f"\t{label:<31}: {value}\n" for label, value in fields.items())


def _board(name: str, index: int) -> str:
    """The 910_93 and later chips report their name in two fields, and no "Chip Type"."""
    chip, _, model = name.partition("_")
    naming = (
        {"NPU Name": model, "Chip Name": chip}
        if model
        else {"Chip Type": "Ascend", "Chip Name": chip.removeprefix("Ascend")}
    )
    return _fields({"NPU ID": index, "Chip ID": 0, **naming, "Manufacturer": "softnpu"})


def _table(library: ctypes.CDLL, name: str, count: int) -> str:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    library.aclrtSetDevice(0)
    library.aclrtGetMemInfo(_HBM, ctypes.byref(free), ctypes.byref(total))
    short = name.partition("_")[0] if "_" in name else name.removeprefix("Ascend")
    rule = f"+{'=' * 28}+{'=' * 15}+{'=' * 26}+\n"

    def row(first: str, second: str, third: str) -> str:
        return f"| {first:<27}| {second:<14}| {third:<25}|\n"

    text = (
        "npu-smi (softnpu: a software NPU)\n"
        + rule
        + row("NPU   Name", "Health", "")
        + row("Chip", "Bus-Id", "HBM-Usage(MB)")
        + rule
    )
    for index in range(count):
        text += (
            row(f"{index:<6}{short}", "OK", "")
            + row("0", "NA", f"0    / {total.value >> 20}")
            + rule
        )
    return text


def answer(arguments: Sequence[str]) -> str:
    os.environ.pop("ASCEND_RT_VISIBLE_DEVICES", None)  # npu-smi lists hidden devices too.
    library, devices = toolkit.runtime(), ctypes.c_uint32()
    library.aclrtGetDeviceCount(ctypes.byref(devices))
    name, count = library.aclrtGetSocName().decode(), devices.value
    if count == 0:
        raise RuntimeError("there is no device: SOFTNPU_DEVICES is 0")
    match list(arguments):
        case ["info"]:
            return _table(library, name, count)
        case ["info", "-l"]:
            return "\n".join(
                [
                    _fields({"Total Count": count}),
                    *(_fields({"NPU ID": index, "Chip Count": 1}) for index in range(count)),
                ]
            )
        case ["info", *rest] if len(rest) % 2 == 0:
            options = {"-c": "0", **dict(zip(rest[::2], rest[1::2], strict=True))}
            index = options.pop("-i", "")
            if options == {"-t": "board", "-c": "0"} and index:
                if index not in map(str, range(count)):
                    raise RuntimeError(f"there is no NPU {index}: the count is {count}")
                return _board(name, int(index))
    raise RuntimeError(_USAGE)


if __name__ == "__main__":
    try:
        print(answer(sys.argv[1:]), end="")
    except RuntimeError as error:
        sys.exit(f"npu-smi: {error}")
