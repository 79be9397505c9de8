"""A simulated centre, whose jobs go through the real merge and advice into a store."""
