"""`triton.language.extra.cann`. It is imported under that name, which Triton's front end trusts."""

from . import extension, libdevice

__all__ = ["extension", "libdevice"]
