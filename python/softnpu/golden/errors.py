class UsageError(RuntimeError):
    """The command or its case file is wrong, so nothing runs."""


class SpecError(Exception):
    """The spec is wrong, so the operator cannot be judged."""


def describe(error: BaseException) -> str:
    """One of the user's exceptions, without the vendor's line of codes."""
    return f"{type(error).__name__}: {error}".partition("\n[ERROR]")[0]
