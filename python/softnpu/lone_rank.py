"""The environment for `softnpu run --dry --ranks N`: what torchrun would give one of the ranks."""

import os

from softnpu import settings

# A collective has a part for each rank, so its time grows with their number.
_MOST_RANKS = 16384
_DEVICES_IN_A_SERVER = 8


def environment(ranks: int | None, rank: int) -> dict[str, str]:
    """Raises RuntimeError if the options do not fit together."""
    if ranks is None:
        raise RuntimeError("--rank needs --ranks, as in: softnpu run --dry --ranks 64 --rank 3")
    if not settings.as_arguments("dry"):
        raise RuntimeError("--ranks needs --dry: one rank cannot compute the others' numbers")
    if not 1 <= ranks <= _MOST_RANKS:
        raise RuntimeError(f"--ranks must be from 1 to {_MOST_RANKS}, but is {ranks}")
    if not 0 <= rank < ranks:
        raise RuntimeError(f"--rank must be from 0 to {ranks - 1}, but is {rank}")
    devices = os.environ.get("SOFTNPU_DEVICES", "").strip() or str(min(ranks, _DEVICES_IN_A_SERVER))
    if not devices.isdecimal() or int(devices) == 0:
        raise RuntimeError(f"--ranks needs a positive number of devices, not {devices!r}")
    local_ranks = min(ranks, int(devices))
    server, local_rank = divmod(rank, local_ranks)
    variables = {
        "_SOFTNPU_LONE_RANK": 1,
        "SOFTNPU_DEVICES": devices,
        "RANK": rank,
        "WORLD_SIZE": ranks,
        "LOCAL_RANK": local_rank,
        "LOCAL_WORLD_SIZE": min(local_ranks, ranks - server * local_ranks),
        "GROUP_RANK": server,
        "GROUP_WORLD_SIZE": -(-ranks // local_ranks),
        "ROLE_NAME": "default",
        "ROLE_RANK": rank,
        "ROLE_WORLD_SIZE": ranks,
        "MASTER_ADDR": "localhost",  # Nothing listens there.
        "MASTER_PORT": 29500,
        "TORCHELASTIC_RUN_ID": "none",
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
    }
    return {name: str(value) for name, value in variables.items()}
