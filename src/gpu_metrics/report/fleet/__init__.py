"""The page for a centre's managers, and its CSV files."""
