"""The index: Parquet files that `sweep` derives from the summaries, and the queries on them."""
