"""Model clients: one module for each wire protocol."""
