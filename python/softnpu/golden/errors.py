class UsageError(RuntimeError):
    """The command or its case file is wrong, so nothing runs."""


class SpecError(Exception):
    """The spec is wrong, so the operator cannot be judged."""


def describe(error: BaseException) -> str:
    """Formats an exception for a report, without torch_npu's trailing [ERROR] line."""
    return f"{type(error).__name__}: {error}".partition("\n[ERROR]")[0]
