"""Runs for a list that is paged through in a browser, where each answer must come at once."""
