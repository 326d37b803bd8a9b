"""What several test files share."""

import contextlib
import os
import subprocess
import sys
import textwrap

import torch

import torch_npu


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


@contextlib.contextmanager
def instruction_set(name):
    assert torch_npu._C.select_isa(name)
    try:
        yield
    finally:
        torch_npu._C.select_isa(torch_npu._C.available_isas()[-1])


def clean_environment(**settings):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SOFTNPU_", "ASCEND_"))
    }
    return inherited | settings


def run_python(program, **settings):
    """Runs the program in a new process, which must succeed, with only these settings."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)],
        env=clean_environment(**settings),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done


def names(tasks):
    return [task.name for task in tasks]
