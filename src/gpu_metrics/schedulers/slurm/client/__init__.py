"""Runs Slurm's programs, and reads what they print."""
