"""`softnpu requirements`, on files in the forms that Ascend projects write."""

import importlib.metadata

import pytest
from packaging.requirements import Requirement

from helpers import softnpu_command
from softnpu import requirements

INSTALLED = {"torch": "2.10.0+cpu", "torch-npu": "2.10.0.post4+softnpu"}
PINS = ["torch==2.10.0+cpu", "torch-npu==2.10.0.post4+softnpu"]


@pytest.fixture
def installed(monkeypatch):
    versions = dict(INSTALLED)
    monkeypatch.setattr(importlib.metadata, "version", versions.__getitem__)
    return versions


def effective(files=(), projects=()):
    """The lines that pip acts on."""
    lines = (
        line.partition(" #")[0].strip() for line in requirements.beside_softnpu(files, projects)
    )
    return [line for line in lines if not line.startswith("#")]


def of_text(tmp_path, text):
    path = tmp_path / "requirements.txt"
    path.write_bytes(text.encode())
    return effective([path])


@pytest.mark.parametrize(
    "line",
    [
        "torch==2.7.1",
        "torch",
        "Torch >= 2.4, < 2.8  # any will do",
        "torch[opt-einsum]~=2.7",
        "torch==2.7.1+cpu ; platform_machine == 'x86_64'",
        "torch @ https://example.com/torch-2.7.1-cp311-cp311-linux_x86_64.whl",
        "torch-npu==2.10.0.post4",
        "torch_npu==2.9.0",
        "torch.npu",
        "./wheels/torch_npu-2.6.0rc1-cp311-cp311-manylinux_2_28_aarch64.whl",
        "git+https://example.com/pytorch.git@v2.7.1#egg=torch_npu",
        "triton-ascend==3.2.2",
    ],
)
def test_what_would_replace_softnpu_or_torch_is_left_out(tmp_path, installed, line):
    assert of_text(tmp_path, f"numpy\n{line}\neinops") == [*PINS, "numpy", "einops"]


@pytest.mark.parametrize(
    "line",
    [
        "torchdata>=0.10",
        "torch-einops-utils",
        "pytest >= 6.0,<9.0.0",
        "--extra-index-url https://example.com/simple/torch",
        "--pre",
        "-e .",
        "torch/vendored",
        "git+https://example.com/torch.git#egg=other",
    ],
)
def test_the_rest_is_unchanged(tmp_path, installed, line):
    assert of_text(tmp_path, line) == [*PINS, line]


@pytest.mark.parametrize(
    ("torch", "vision", "audio"),
    [
        ("2.9.1", "0.24.1", "2.9.1"),
        ("2.10.0+cpu", "0.25.0", "2.10.0"),
        ("2.14.1", "0.29.1", "2.11"),
    ],
)
def test_companions_follow_the_installed_torch(tmp_path, installed, torch, vision, audio):
    installed["torch"] = torch
    lines = of_text(tmp_path, "torchvision==0.22.1; python_version > '3'\ntorchaudio==2.7.1")
    for_vision, for_audio = map(Requirement, lines[2:])
    assert vision in for_vision.specifier and "0.22.1" not in for_vision.specifier
    assert audio in for_audio.specifier and "2.7.1" not in for_audio.specifier
    assert str(for_vision.marker) == 'python_version > "3"'


def test_a_file_saved_on_windows(tmp_path, installed):
    text = "\ufefftorch==2.7.1\r\n\r\n# Ours\r\nnumpy\\\r\n>=1.26\r\ntorch_npu \\\r\n  ==2.7.1\r\n"
    assert of_text(tmp_path, text) == [*PINS, "numpy>=1.26"]


def test_included_files_are_relative_to_their_includer(tmp_path, installed):
    folder = tmp_path / "more files"
    folder.mkdir()
    (folder / "npu.txt").write_text("--requirement=common.txt\ntorch_npu==2.7.1\n-c limits.txt")
    (folder / "common.txt").write_text("torch==2.7.1\nnumpy")
    lines = of_text(tmp_path, '-r "more files/npu.txt"\nnumpy')
    assert lines == [*PINS, "numpy", f"-c '{folder / 'limits.txt'}'"]


def test_an_installed_project_and_its_extras(tmp_path, monkeypatch, installed):
    (tmp_path / "layers-1.dist-info").mkdir()
    (tmp_path / "layers-1.dist-info" / "METADATA").write_text(
        "Name: layers\nVersion: 1\nProvides-Extra: npu\nProvides-Extra: cuda\nProvides-Extra: dev\n"
        "Requires-Dist: einops\n"
        "Requires-Dist: colorama; sys_platform == 'win32'\n"
        "Requires-Dist: triton>=3.3; extra == 'cuda'\n"
        "Requires-Dist: torch_npu==2.7.1.post4; extra == 'npu'\n"
        "Requires-Dist: torchvision==0.22.1; extra == 'npu'\n"
        "Requires-Dist: layers[npu]; extra == 'dev'\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert effective(projects=["layers"]) == [*PINS, "einops"]
    assert effective(projects=["layers[dev]"]) == [*PINS, "einops", "torchvision==0.25.*"]
    with pytest.raises(RuntimeError, match="no extra named ascend"):
        effective(projects=["layers[ascend]"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"-r requirements.txt", "includes itself"),
        (b"-r missing.txt", "missing.txt: No such file"),
        ("numpy".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "requirements.txt").write_bytes(content)
    done = softnpu_command("requirements", "-r", tmp_path / "requirements.txt")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and "Traceback" not in done.stderr


def test_a_file_given_as_a_project_is_explained():
    assert "put -r before" in softnpu_command("requirements", "requirements.txt").stderr
