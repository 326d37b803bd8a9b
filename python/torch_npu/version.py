__version__ = "2.13.0+softnpu"

# The vendor's toolkit release whose behaviour softnpu follows.
cann = "9.1.0"
