"""Cluster collectors and their sinks. Only `api` is for other packages to import."""
