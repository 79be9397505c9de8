"""Flux's runs."""
