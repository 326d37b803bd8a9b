"""What several test files share."""

import contextlib
import os
import subprocess
import sys
import textwrap

import pytest
import torch
from torch.utils._pytree import tree_map_only


def needs_torch(version, feature):
    """Marks a test of a feature that PyTorch itself lacks before this version."""
    return pytest.mark.skipif(torch.__version__ < version, reason=f"no {feature} before {version}")


@contextlib.contextmanager
def held_stream():
    """Makes current a stream on which nothing runs until the block ends."""
    stream, releaser = torch.npu.Stream(), torch.npu.Stream()
    gate = torch.npu.ExternalEvent()
    stream.wait_stream(torch.npu.current_stream())
    gate.wait(stream)
    try:
        with torch.npu.stream(stream):
            yield stream
    finally:
        gate.record(releaser)
        torch.npu.current_stream().wait_stream(stream)


@contextlib.contextmanager
def compatible_impl():
    previous = torch.npu.are_compatible_impl_enabled()
    torch.npu.use_compatible_impl(True)
    try:
        yield
    finally:
        torch.npu.use_compatible_impl(previous)


def on_npu(function, *args, **kwargs):
    """Calls the function with every tensor moved to the device."""
    args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.npu(), (args, kwargs))
    return function(*args, **kwargs)


def faults(match):
    """A fault in the data surfaces at a synchronise, with the vendor's code."""
    return pytest.raises(RuntimeError, match=f"(?s)507035.*{match}")


def clean_environment(**settings):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SOFTNPU_", "ASCEND_"))
    }
    return inherited | settings


def run_python(program, timeout=120, **settings):
    """Runs the program in a new process, which must succeed, with only these settings."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)],
        env=clean_environment(**settings),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stderr
    return done


def names(tasks):
    return [task.name for task in tasks]


def softnpu_command(*arguments):
    command = [sys.executable, "-m", "softnpu", *map(str, arguments)]
    return subprocess.run(
        command, env=clean_environment(), capture_output=True, text=True, timeout=300
    )


def captured(function, *args, **options):
    """A graph of the call, and what the call returned."""
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph, **options):
        return graph, function(*args)
