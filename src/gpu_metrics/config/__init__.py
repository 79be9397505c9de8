"""config.yaml and SPEC."""
