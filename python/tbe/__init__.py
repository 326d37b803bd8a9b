"""The toolkit's `tbe` package, as far as libraries use it to size their Triton kernels."""
