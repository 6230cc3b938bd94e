import pytest

from tests.support.deployment import Deployment

AGENTS = "tests.ways_in.agents"


@pytest.fixture(scope="module")
def served(tmp_path_factory, redis_server):
    deployment = Deployment(redis_server.url, tmp_path_factory.mktemp("served"), AGENTS)
    try:
        deployment.worker()
        yield deployment
    finally:
        deployment.close(check_for_leaks=True)


@pytest.fixture
def deploy(deploy):
    def make(*arguments, **settings):
        deployment = deploy(*arguments, **settings)
        deployment.module = AGENTS
        return deployment

    return make
