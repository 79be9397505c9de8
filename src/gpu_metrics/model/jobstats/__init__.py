"""The JS1: record, which jobstats puts on a job's row in accounting, and other tools read."""
