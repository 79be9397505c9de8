"""The soak: many jobs of every kind on the test cluster, under faults, and a check of every run."""
