"""Slurm's runs."""
