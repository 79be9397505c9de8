"""Doctor's checks of Flux."""
