import importlib.metadata

# The version of the torch that softnpu was built against, as in 2.10.0.post4+softnpu.
__version__ = importlib.metadata.version("torch_npu")

# The vendor's toolkit release whose behaviour softnpu follows.
cann = "9.1.0"
