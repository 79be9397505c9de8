"""The process beside a job: one per job and node.

It imports only the standard library and pynvml, all at its start, so that it stays small and
outlives an upgrade of the package.
"""
