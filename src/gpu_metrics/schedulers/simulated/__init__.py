"""A stand-in for Slurm that lives in this process, for `demo --web`. It runs no program."""
