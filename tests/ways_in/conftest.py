import pytest

from tests.support.deployment import with_a_worker

AGENTS = "tests.ways_in.agents"


@pytest.fixture(scope="module")
def served(tmp_path_factory, redis_server):
    with with_a_worker(redis_server.url, tmp_path_factory.mktemp("served"), AGENTS) as deployment:
        yield deployment


@pytest.fixture
def deploy(deploy):
    def make(*arguments, **settings):
        deployment = deploy(*arguments, **settings)
        deployment.module = AGENTS
        return deployment

    return make
