"""The versions of torch that softnpu supports. The build reads this too, before any install."""

from packaging.version import Version

OLDEST = Version("2.9")
NEWEST_TRIED = Version("2.14")


def is_too_old(torch: Version) -> bool:
    return torch.release[:2] < OLDEST.release


def is_untried(torch: Version) -> bool:
    return torch.release[:2] > NEWEST_TRIED.release
