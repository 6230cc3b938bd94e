"""Runlane beside its peers. Run `python -m bench --help`; `bench.measures` states the method."""
