"""Reads the files that csrc/runtime/memory_log.cpp writes, and whose layout it defines."""

import json
import struct
from pathlib import Path

from softnpu.report.run import DeviceMemory, Holder, Site

_HEADER = struct.Struct("=9q")
_SAMPLE = struct.Struct("=2q")
_HOLDER = struct.Struct("=5q")
_SAMPLES = 1024


def read(folder: Path) -> list[DeviceMemory]:
    found = filter(None, map(_read_device, folder.rglob("*.memory")))
    return sorted(found, key=lambda each: (-each.peak_allocated, -each.refused, each.device))


def _read_device(path: Path) -> DeviceMemory | None:
    """Returns None if the process died before it had recorded anything."""
    data = path.read_bytes()
    if not data:
        return None
    device, capacity, is_dry_run, refused, events, per_sample, peak_number, allocated, reserved = (
        _HEADER.unpack_from(data)
    )
    if not events:
        return None
    samples = data[_HEADER.size :][: -(-events // per_sample) * _SAMPLE.size]
    shares = _HOLDER.iter_unpack(data[_HEADER.size + _SAMPLES * _SAMPLE.size :])
    lines = path.with_suffix(".sites").read_bytes().split(b"\n")[:-1]
    holders = []
    for line, share in zip(lines, shares, strict=False):
        size, blocks = share[2:4] if share[4] == peak_number else share[:2]
        user, innermost = map(Site.parse, json.loads(line.decode(errors="replace"), strict=False))
        if size:
            holders.append(Holder(user, innermost if innermost != user else None, size, blocks))
    return DeviceMemory(
        device=device,
        capacity=capacity,
        is_dry_run=bool(is_dry_run),
        peak_allocated=allocated,
        peak_reserved=reserved,
        refused=refused,
        course=list(_SAMPLE.iter_unpack(samples)),
        holders=sorted(holders, key=lambda holder: -holder.bytes),
    )
