"""Fixtures. A test module is also the module that its workers serve, so agents stand beside their tests."""

import os

import pytest

from runlane.local_redis import LocalRedis, redis_program
from tests.support.deployment import Deployment, clean_environment, with_a_worker
from tests.support.needs import missing

for name in os.environ.keys() - clean_environment().keys():
    del os.environ[name]


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_redis") and not redis_program():
        missing("redis-server or valkey-server on PATH; fakeredis cannot show this")


@pytest.fixture(scope="session")
def redis_server():
    if not redis_program() and os.environ.get("REQUIRE_SERVERS"):
        missing("redis-server")
    with LocalRedis() as server:
        yield server


@pytest.fixture
def deploy(request, tmp_path_factory, redis_server):
    """Makes deployments with no worker yet, on the shared Redis unless given another's URL."""
    made = []

    def make(url=None, **settings):
        directory = tmp_path_factory.mktemp("deployment")
        made.append(Deployment(url or redis_server.url, directory, request.module.__name__, **settings))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture(scope="module")
def served(request, tmp_path_factory, redis_server):
    """One worker for a whole module. It must end cleanly, and leave no key that never expires."""
    directory = tmp_path_factory.mktemp("served")
    with with_a_worker(redis_server.url, directory, request.module.__name__) as deployment:
        yield deployment


@pytest.fixture
def client(served):
    return served.client
