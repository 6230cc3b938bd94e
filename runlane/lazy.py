"""Public names that load on first use."""

from collections.abc import Callable
from importlib import import_module


def loader(module: str, names_by_home: dict[str, str]) -> Callable[[str], object]:
    """A `__getattr__` for `module`, given the names, with spaces between, that each home defines."""
    homes = {name: home for home, names in names_by_home.items() for name in names.split()}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(import_module(homes[name]), name)

    return load
