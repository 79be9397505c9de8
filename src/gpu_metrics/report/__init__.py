"""Advice and rendering."""
