"""A client's settings: an argument if given, else the provider's usual environment variable."""

import os

from yarl import URL

from runlane_schemas.errors import UsageError


def setting(variable: str, given: str | None = None) -> str | None:
    """Blank counts as unset, as compose files leave it. A secret read from a file may end in a newline."""
    return (given or os.environ.get(variable, "")).strip() or None


def required(model: str, variable: str, given: str | None = None) -> str:
    if value := setting(variable, given):
        return value
    raise UsageError(f"model {model!r} needs {variable} to be set")


def url_setting(variable: str, given: str | None = None) -> str | None:
    if (value := setting(variable, given)) is None:
        return None
    try:
        url = URL(value)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise UsageError(f"{variable} must be a URL that starts with http:// or https://")
    return value
