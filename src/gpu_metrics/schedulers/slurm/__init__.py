"""Slurm. The hooks run launcher, finisher and closing as programs, with python -m."""
