"""Loads the extension module, or explains that it was built for another torch."""

import importlib
import importlib.metadata
import json
import re
import shlex

import torch

from torch_npu.version import __version__


def _release(version: str) -> str:
    return ".".join(re.findall(r"[0-9]+", version)[:3])


def _source_arguments() -> list[str] | None:
    """What pip was given when it built softnpu. None if it installed a ready wheel."""
    origin = json.loads(
        importlib.metadata.distribution("torch_npu").read_text("direct_url.json") or "{}"
    )
    if checkout := origin.get("vcs_info"):
        return [f"{checkout['vcs']}+{origin['url']}@{checkout['commit_id']}"]
    if not origin or origin["url"].endswith(".whl"):
        return None
    return ["-e", origin["url"]] if origin.get("dir_info", {}).get("editable") else [origin["url"]]


def _remedy() -> str:
    if source := _source_arguments():
        return (
            "run `pip install scikit-build-core cmake ninja && pip install --no-build-isolation "
            f"--no-cache-dir --force-reinstall --no-deps {shlex.join(source)}` to rebuild it"
        )
    return (
        f"run `pip install torch=={_release(__version__)}`, or install a softnpu wheel that was "
        "built for this torch"
    )


if _release(torch.__version__) != _release(__version__):
    raise ImportError(
        f"softnpu was built for torch {_release(__version__)}, but torch {torch.__version__} is "
        f"installed: {_remedy()}."
    )

try:
    importlib.import_module("torch_npu._C")
except ImportError as error:
    # Builds of one version can differ too, such as conda-forge's and PyPI's.
    if "undefined symbol" not in str(error):
        raise
    raise ImportError(
        f"softnpu was built for another build of torch {_release(__version__)} than the one that "
        f"is installed: {_remedy()}."
    ) from None
