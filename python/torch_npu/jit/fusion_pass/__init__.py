"""Each module replaces one pattern by an operator of the vendor's."""
