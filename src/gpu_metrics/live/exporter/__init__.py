"""The Prometheus exporter. It needs the `exporter` extra."""
