"""`install slurm`, and its removal."""
