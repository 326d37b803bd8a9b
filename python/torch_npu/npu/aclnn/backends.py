"""The version of the operator library."""


def version() -> None:
    """Returns None, as the vendor's function does."""
