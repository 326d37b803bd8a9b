from helpers import run_python


def test_freed_host_memory_is_returned_by_an_upload_and_not_by_an_allocation():
    run_python(
        """
        import torch
        from pathlib import Path

        def resident_mib():
            status = Path("/proc/self/status").read_text()
            return int(status.split("VmRSS:")[1].split()[0]) // 1024

        weights = torch.ones(4)
        torch.ones(4, device="npu").copy_(weights)
        # The records that stay keep malloc from shrinking its heap by itself.
        records = [b"x" * 50_000 + bytes(n % 2) for n in range(4000)]
        records = records[::10]
        before = resident_mib()
        target = torch.empty(16 << 20, device="npu")
        assert resident_mib() > before - 20, "an allocation walked the host's heap"
        target[:4].copy_(weights)
        assert resident_mib() < before - 100, "the freed records are still resident"
        """
    )
