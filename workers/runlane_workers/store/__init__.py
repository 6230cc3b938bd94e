"""Redis holds the truth: every change to it is one of the transitions in `lua/`."""
