"""What only a new process can show: imports, settings, forks, signals and exit."""

import signal
import subprocess
import sys

import pytest

from helpers import clean_environment, run_python


@pytest.mark.parametrize("first", ["torch", "torch_npu"])
def test_importing_starts_nothing_and_leaves_the_environment(first):
    done = run_python(
        f"""
        import os
        before = dict(os.environ)
        import {first}
        import torch
        assert torch.npu.is_available() and torch.npu.get_device_name() == "Ascend910B1"
        torch.manual_seed(0)
        assert dict(os.environ) == before and not torch.npu.is_initialized()
        os.environ["SOFTNPU_DEVICES"] = "3"
        assert torch.ones(2, device="npu:2").sum().item() == 2
        assert torch.accelerator.current_accelerator().type == "npu"
        """
    )
    assert done.stderr.count("software NPU") == 1


def test_with_no_devices_pytorch_is_as_it_was():
    run_python(
        """
        import sys, torch
        assert "torch_npu" not in sys.modules
        accelerator = torch.accelerator.current_accelerator()
        import torch_npu
        assert not torch.npu.is_available() and not hasattr(torch.Tensor, "npu")
        assert torch.accelerator.current_accelerator() == accelerator
        query, key, value = torch.randn(3, 1, 2, 5, 8)
        ours = torch_npu.npu_fusion_attention(query, key, value, 2, "BNSD")[0]
        torch.testing.assert_close(ours, (query @ key.mT).softmax(-1) @ value)
        """,
        SOFTNPU_DEVICES="0",
    )


def test_chips_and_visible_devices_follow_the_environment():
    run_python(
        """
        import os, torch, torch_npu
        for name, number in ("Ascend310P3", 202), ("Ascend910_9391", 250), ("Ascend950PR", 260):
            os.environ["SOFTNPU_SOC"] = name
            assert torch.npu.get_device_name() == name
            assert torch_npu._C._npu_get_soc_version() == number
        assert torch.npu.device_count() == 2 and not torch.npu.are_compatible_impl_enabled()
        assert torch.npu.get_device_properties(1).total_memory == 256 << 20
        """,
        SOFTNPU_DEVICES="4",
        ASCEND_RT_VISIBLE_DEVICES="1,3",
        SOFTNPU_MEMORY="256M",
    )


def test_bad_settings_list_the_good_values():
    run_python(
        """
        import os, pytest, torch
        for name, hint in {"SOFTNPU_SOC": "Ascend910B1", "SOFTNPU_DEVICES": "0 to 16",
                           "SOFTNPU_MEMORY": "256M", "SOFTNPU_ISA": "portable",
                           "SOFTNPU_LIMITS": "enforce", "ASCEND_LAUNCH_BLOCKING": "0 or 1"}.items():
            os.environ[name] = "plenty"
            with pytest.raises(RuntimeError, match=f"{name}.*{hint}"):
                torch.ones(1, device="npu")
            del os.environ[name]
        assert torch.ones(1, device="npu").item() == 1
        """
    )


@pytest.mark.parametrize(
    ("settings", "form"),
    [
        ({}, "tanh"),
        ({"TORCH_NPU_USE_COMPATIBLE_IMPL": "1"}, "none"),
        ({"SOFTNPU_SOC": "Ascend950"}, "none"),
    ],
)
def test_gelu_form(settings, form):
    run_python(
        f"""
        import torch
        x, gelu = torch.linspace(-3, 3, 50), torch.nn.functional.gelu
        assert torch.equal(gelu(x.npu()).cpu(), gelu(x, approximate="{form}"))
        """,
        **settings,
    )


def test_blocking_launches_raise_faults_at_once():
    run_python(
        """
        import pytest, torch
        with pytest.raises(RuntimeError, match="507035"):
            torch.ones(2).npu().index_select(0, torch.tensor([5]).npu())
        """,
        ASCEND_LAUNCH_BLOCKING="1",
    )


def test_a_forked_child_is_told_why():
    run_python(
        """
        import os, torch
        tensor = torch.ones(2).npu()
        if os.fork() == 0:
            try:
                tensor + 1
            except RuntimeError as error:
                os._exit("forked subprocess" not in str(error))
            os._exit(1)
        assert os.wait()[1] == 0 and tensor.sum().item() == 2
        """
    )


HELD = """
import torch
torch.npu.ExternalEvent().wait()
x = torch.ones(100, device="npu")
for _ in range(100):
    x = x + 1
"""


def test_exit_with_work_queued():
    assert "Error" not in run_python(HELD).stderr


def start(program):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", program], env=clean_environment(), **pipes)


def test_ctrl_c_interrupts_a_synchronise():
    announce = "import threading; threading.Timer(0.2, print, [], {'flush': True}).start()"
    # A shell's background jobs inherit an ignored SIGINT.
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    child = start(f"{listen}\n{HELD}{announce}\ntorch.npu.synchronize()")
    child.stdout.readline()
    child.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in child.communicate(timeout=20)[1]


def test_a_device_address_faults_on_the_host():
    child = start("import ctypes, torch; ctypes.string_at(torch.ones(4).npu().data_ptr(), 4)")
    child.communicate(timeout=60)
    assert child.returncode == -signal.SIGSEGV
