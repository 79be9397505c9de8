"""The request for a job's next run: what it asked for, with all the advice's changes made."""
