"""Tools that use Django's ORM."""

import pytest

from tests.support.deployment import Deployment
from tests.support.models import calls
from tests.support.probes import until


@pytest.fixture(scope="module")
def ask(redis_server, tmp_path_factory):
    deployment = Deployment(redis_server.url, tmp_path_factory.mktemp("django"), "tests.agents.django_shop")

    def ask(*pairs):
        return deployment.client.send("shop", calls(*pairs)).result()

    try:
        deployment.worker()
        assert ask(*(("place", {"item": item}) for item in "abc")) == "a | b | c"
        yield ask
    finally:
        deployment.close()


def test_a_plain_tools_connection_is_closed_however_it_ends(ask):
    assert ask("missing").startswith("DoesNotExist")
    assert ask("still_open") == "0"


def test_a_plain_tool_may_return_a_lazy_query(ask):
    assert ask("items") == '["a","b","c"]'
    assert ask("still_open") == "0"


def test_an_async_tools_connection_is_closed(ask):
    assert ask("count") == "3"
    until(lambda: ask("still_open") == "0")  # the tool's result does not wait for the closing
