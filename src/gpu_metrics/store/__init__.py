"""Where parts and summaries live, and who may read them. docs/store.md has the layout."""
