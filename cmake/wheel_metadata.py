"""Gives the wheel the version of the torch that it is built against, and requires that torch.

scikit-build-core calls `dynamic_metadata`. Nothing here imports torch, which would load any softnpu
that is already installed, and that one may be for another torch.
"""

import importlib.metadata
import os
import re
import runpy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.version import Version

# Read by its path, since importing it could find an installed softnpu.
_SUPPORT = runpy.run_path(str(Path(__file__).parents[1] / "python/softnpu/torch_support.py"))


def _installed_torch() -> Version:
    try:
        torch = Version(importlib.metadata.version("torch"))
    except importlib.metadata.PackageNotFoundError:
        raise SystemExit("softnpu builds against the installed torch: install it first.") from None
    tried = f"torch {_SUPPORT['OLDEST']} to {_SUPPORT['NEWEST_TRIED']}"
    if _SUPPORT["is_too_old"](torch):
        raise SystemExit(f"softnpu supports {tried}, but torch {torch} is installed.")
    if _SUPPORT["is_untried"](torch):
        print(f"softnpu was tried on {tried}; building for {torch} anyway.", file=sys.stderr)
    return torch


def _post_release() -> str:
    setting = os.environ.get("SOFTNPU_POST", "").strip()
    if not setting:
        return ""
    if number := re.fullmatch(r"(?:\.?post)?([0-9]+)", setting):
        return f".post{int(number[1])}"
    raise SystemExit(
        f"SOFTNPU_POST={setting!r} is not valid: expected the N of a version's .postN, such as 4."
    )


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    torch = _installed_torch()
    # The CPU and CUDA builds of one version differ only in the local part, and one wheel fits both.
    return {
        "version": f"{torch.base_version}{_post_release()}+softnpu",
        "dependencies": [f"torch=={torch.public}"],
    }
