"""`python -m torch_npu.distributed.run`: torchrun, with the vendor's one extra option."""

import argparse
from collections.abc import Sequence

from torch.distributed import run as torchrun

__all__ = ["parse_args"]


def parse_args(args: Sequence[str] | None) -> argparse.Namespace:
    parser = torchrun.get_args_parser()
    parser.add_argument(
        "--enable_tiered_parallel_tcpstore",
        default="false",
        help="Speeds up the start of a large cluster. softnpu always uses PyTorch's own store.",
    )
    return parser.parse_args(args)


if __name__ == "__main__":
    torchrun.run(parse_args(None))
