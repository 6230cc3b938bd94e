"""Ready-made agents, written on the public API."""
