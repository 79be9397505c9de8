"""`install slurm` and `uninstall`."""
