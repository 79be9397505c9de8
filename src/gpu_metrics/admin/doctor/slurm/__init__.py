"""Doctor's checks of a Slurm site."""
