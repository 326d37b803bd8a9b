"""See `tbe.common.platform`."""
