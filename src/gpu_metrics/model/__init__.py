"""Typed records, which are their own JSON form, and the merge."""
