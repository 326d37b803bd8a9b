"""Holds rules against the operators' schemas, and runs their cases in a process for each chip."""

import ast
import collections
import importlib
import json
import multiprocessing
import os
import re
import warnings
from pathlib import Path

import numpy as np
import torch

from rule_cases import CASES
from torch_npu import _C

CHIPS = {
    "A2": "Ascend910B1",
    "310P": "Ascend310P3",
    "A3": "Ascend910_9391",
    "950": "Ascend950PR_9599",
    "910": "Ascend910A",
    "310B": "Ascend310B1",
}
_BUILT_IN = re.compile(
    r"tensor|operator|overload|captured|inner_call|chip|len|min|max|sum|prod|as_dtype|bool"
    r"|(q?u?int|b?float|hifloat|complex)\d.*"
)


def _schemas(word):
    name = word.partition(".")[0]
    names = (
        [name] if "::" in name else [f"{space}::{name}" for space in ("npu", "atb", "_C_ascend")]
    )
    names += [f"{one}_" for one in names]
    return [schema for one in names for schema in torch._C._jit_get_schemas_for_operator(one)]


def _has_no_schema(word):
    return word.startswith(("*", "hccl::", "aclnn"))


def _exists(word):
    return _has_no_schema(word) or _schemas(word)


def _unknown_names(rule):
    """A misspelt argument would read as None, and its rule would never fire."""
    if any(map(_has_no_schema, rule["operators"])):
        return []
    schemas = {word: _schemas(word) for word in rule["operators"]}
    known = {one.name for found in schemas.values() for schema in found for one in schema.arguments}
    texts = [rule["when"], rule["requires"], *re.findall("{(.*?)}", rule["message"])]
    nodes = [node for text in texts if text for node in ast.walk(ast.parse(text))]
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    unknown = [name for name in used - known if not _BUILT_IN.fullmatch(name)]
    # A list that a tool derives may hold operators that softnpu, or this torch, lacks.
    is_list = len(schemas) > 1 and not used & known
    return unknown + [word for word, found in schemas.items() if not found and not is_list]


def _counts(folder):
    """How often each rule has fired in this process. A warning comes only once for each line."""
    counts = collections.Counter()
    for path in Path(folder).glob(f"{os.getpid()}-*.jsonl"):
        entries = [json.loads(line) for line in path.read_text().splitlines()]
        numbers = np.fromfile(path.with_suffix(".counts"), np.uint64, len(entries))
        for entry, number in zip(entries, numbers, strict=True):
            if entry["rule"] and entry["family"] in entry["chips"]:
                counts[entry["rule"]] += int(number)
    return counts


def _fired(call, value, folder):
    """The rules that the call broke, and its error if it had one."""
    before, error = _counts(folder), None
    try:
        call(value)
        torch.npu.synchronize()
    except Exception as raised:
        error = str(raised)[:300]
    return set(_counts(folder) - before), error


def _chip_of(case, rules):
    return case.chip or next(family for family in CHIPS if family in rules[case.rule]["chips"])


def _run_cases(rules, family, folder, answer):
    os.environ.update(SOFTNPU_SOC=CHIPS[family], SOFTNPU_LIMITS="warn", SOFTNPU_DEVICES="1")
    warnings.simplefilter("ignore")
    torch.npu.init()
    problems = []
    for case in CASES:
        if case.rule not in rules or _chip_of(case, rules) != family:
            continue
        fired, error = _fired(case.call, case.valid, folder)
        wrong = {name for name in fired if rules.get(name, {}).get("level") == "refused"}
        if error or wrong or case.rule in fired:
            problems.append(f"{case.rule}: the valid call failed: {error or fired}")
        fired, error = _fired(case.call, case.broken, folder)
        if case.rule not in fired:
            problems.append(f"{case.rule}: the broken call did not break it: {error or fired}")
    answer.send(problems)


def _load(modules):
    for module in modules:
        importlib.import_module(f"rule_cases.{module}")
    return {rule["name"]: rule for rule in _C.rules_from_files()}


def problems_of(modules, folder):
    """Call it before the device has started, since each chip gets a fork of this process."""
    rules = _load(modules)
    counts = collections.Counter(rule["name"] for rule in _C.rules_from_files())
    problems = [f"{name}: there are two such rules" for name in counts if counts[name] > 1]
    tested = {case.rule for case in CASES}
    in_use = {name for name, rule in rules.items() if any(map(_exists, rule["operators"]))}
    problems += [f"{name}: it has no case" for name in in_use - tested]
    problems += [f"{name}: there is no such rule" for name in tested - rules.keys()]
    for name, rule in rules.items():
        problems += [f"{name}: {word} is unknown" for word in _unknown_names(rule)]
    for family in {_chip_of(case, rules) for case in CASES if case.rule in rules}:
        ours, theirs = multiprocessing.Pipe()
        arguments = (rules, family, folder, theirs)
        child = multiprocessing.get_context("fork").Process(target=_run_cases, args=arguments)
        child.start()
        theirs.close()
        problems += ours.recv()
        child.join()
    return problems
