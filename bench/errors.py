class BenchError(Exception):
    """A trial gave no valid figure: a process died, a run failed, a token went astray or nothing moved."""
