"""The device's start, and the interpreter's exit."""

import pytest

from helpers import needs_torch, run_python


@pytest.mark.parametrize("module", ["npu", "accelerator"])
def test_a_synchronise_waits_before_any_tensor_exists(module):
    run_python(
        f"""
        import torch
        stream, seen = torch.{"npu." * (module == "npu")}Stream("npu"), []
        torch.npu._subscribe_report(stream)
        torch.npu._launch_host_func(stream, seen.append, 1)
        torch.{module}.synchronize()
        assert seen == [1]
        """,
        SOFTNPU_SCHEDULE="lazy",
    )


@needs_torch("2.12", "copy of the context in a backward pass")
def test_exit_waits_while_autograds_thread_frees_a_backward_pass():
    """A backward pass holds a copy of the context, and either thread may be the last to drop it."""
    done = run_python(
        """
        import contextvars, threading, time, torch
        variable, on_autograds_thread = contextvars.ContextVar("variable"), threading.Event()
        freed, main = threading.Semaphore(0), threading.get_ident()

        class SlowToFree:
            def __del__(self):
                if threading.get_ident() == main:
                    return freed.release()
                on_autograds_thread.set()
                freed.release()
                time.sleep(0.5)
                print("freed", flush=True)

        def backward():
            variable.set(SlowToFree())
            x.sum().backward()

        x = torch.ones(2, device="npu:1", requires_grad=True)
        while not on_autograds_thread.is_set():
            contextvars.Context().run(backward)
            freed.acquire()
        """,
        SOFTNPU_DEVICES="2",
    )
    assert done.stdout == "freed\n"
