import os

import pytest


def missing(what):
    """Skip for want of a program. CI sets REQUIRE_SERVERS, and there it is a failure."""
    (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)(f"needs {what}")
