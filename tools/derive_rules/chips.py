"""The vendor's operators whose pages leave out a family of chips."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from .registry import Registry, operator_of
from .rules import FAMILIES, Rule
from .sources import python_sources

PAGES = "docs/zh/custom_APIs/torch_npu"
# How a page names each family, with spaces removed.
PRODUCTS = {
    "910": "Atlas训练系列",
    "310P": "Atlas推理系列",
    "A2": "AtlasA2",
    "310B": "Atlas200I/500",
    "A3": "AtlasA3",
    "950": "Ascend950",
}
# How a test's SupportedDevices names it.
DEVICES = {
    "910": r"Ascend910[AP]",
    "310P": r"Ascend310P",
    "A2": r"Ascend910B",
    "310B": r"Ascend310B",
    "A3": r"Ascend910(C|_93)",
    "950": r"Ascend(950|910_95)",
}


def derive(upstream: Path, registered: Registry) -> list[Rule]:
    defined = {overload.partition(".")[0] for overload in registered.kernels}
    # An operator and its in-place form count as one, since a rule's name covers both.
    families: dict[str, set[str]] = defaultdict(set)
    for page in (upstream / "op-plugin" / PAGES).glob("*torch_npu-*.md"):
        name = page.stem.partition("torch_npu-")[2]
        if name in defined and (ticked := ticked_families(page.read_text())):
            families[operator_of(name)] |= ticked
    for source, users in _uses(upstream):
        for name in operators_called(source) & families.keys():
            families[name] |= users
    return [
        Rule(
            name=f"not-documented-for-{family.lower()}",
            operators=[
                name if name in defined else f"{name}_"
                for name, known in families.items()
                if family not in known
            ],
            chips=family,
            level="documented",
            when="not inner_call",
            message="{operator} is not documented for the {chip}.",
            source=f"Ascend/op-plugin, {PAGES}",
        )
        for family in FAMILIES
    ]


def ticked_families(page: str) -> set[str]:
    """Reads the first table of a page."""
    table = re.search(r"(^\|.*\n?)+", page.replace(" ", ""), re.M)
    rows = [row for row in table[0].splitlines() if re.search("[√✔]", row)] if table else []
    return {family for family, product in PRODUCTS.items() if any(product in row for row in rows)}


def families_tested(source: str) -> set[str]:
    devices = " ".join(re.findall(r"^\s*@SupportedDevices\((.*?)\)", source, re.M | re.S))
    return {family for family, pattern in DEVICES.items() if re.search(pattern, devices)}


def operators_called(source: str) -> set[str]:
    return set(map(operator_of, re.findall(r"\b(?:torch_npu|ops\.npu)\.(\w+)", source)))


def _uses(upstream: Path) -> Iterator[tuple[str, set[str]]]:
    """Programs, each with the families that it is meant to run on."""
    package = upstream / "vllm-ascend/vllm_ascend"
    for path, source in python_sources(package):
        for_310p = "_310p" in path.relative_to(package).parts
        yield source, {"310P"} if for_310p else {"A2", "A3", "950"}
    for tests in ("op-plugin/test", "pytorch/test"):
        for _, source in python_sources(upstream / tests):
            yield source, families_tested(source)
