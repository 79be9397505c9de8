"""Finding runs, for `show`, `jobs` and `compare`."""
