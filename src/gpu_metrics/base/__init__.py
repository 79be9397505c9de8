"""What any of our processes needs, and that knows nothing of GPUs or jobs."""
