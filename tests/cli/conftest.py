import pytest

from tests.support.deployment import with_a_worker

AGENTS = "tests.cli.agents"


@pytest.fixture(scope="package")
def served(tmp_path_factory, redis_server):
    directory = tmp_path_factory.mktemp("cli")
    with with_a_worker(redis_server.url, directory, AGENTS, check_for_leaks=False) as deployment:
        yield deployment


@pytest.fixture
def cli(served, monkeypatch):
    """Runs a command in this process, which saves an interpreter's start for each."""
    from click.testing import CliRunner

    from runlane.cli import main

    monkeypatch.setenv("RUNLANE_REDIS_URL", served.url)
    monkeypatch.setenv("RUNLANE_NAMESPACE", served.namespace)

    def run(*arguments, input=None, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
