"""Checks of one source against another. A source that answers without an error can be wrong."""
