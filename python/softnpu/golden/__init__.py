"""`softnpu golden`: checks operators against their authors' golden specs."""
