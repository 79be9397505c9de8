"""Where parts and summaries live, and who may read them.

docs/administrators/store.md has the layout.
"""
