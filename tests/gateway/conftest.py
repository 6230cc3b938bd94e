import httpx2
import pytest

from tests.gateway.helpers import AGENTS, TOKEN, start_gateway
from tests.support.deployment import Deployment


@pytest.fixture(scope="package")
def served(tmp_path_factory, redis_server):
    """One worker and one gateway for all these tests."""
    directory = tmp_path_factory.mktemp("gateway")
    deployment = Deployment(redis_server.url, directory, AGENTS)
    try:
        worker = deployment.spawn("worker", AGENTS)
        deployment.gateway = start_gateway(deployment)
        worker.wait_until_ready()
        yield deployment
        assert "Traceback" not in deployment.gateway.output
    finally:
        deployment.close()


@pytest.fixture(scope="package")
def http(served):
    with httpx2.Client(base_url=served.gateway.url, trust_env=False, timeout=30) as client:
        yield client


@pytest.fixture(scope="package")
def locked(served):
    """A second gateway on the same workers, with a token."""
    return start_gateway(served, token=TOKEN)
