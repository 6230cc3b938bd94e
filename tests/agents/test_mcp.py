"""Tools from real MCP servers."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from runlane import Agent, MCPServer, TransientError, UsageError
from runlane.testing import run_agent_async
from runlane_agents.scopes import current_scope
from tests.agents.helpers import MIRROR
from tests.support.deployment import ROOT
from tests.support.models import OBEY, calls, first
from tests.support.probes import until

COMMAND = [sys.executable, "-m", "tests.agents.mcp_server"]

local = MCPServer(
    COMMAND,
    cwd=ROOT,
    env={"PROBE_DIRECTORY": os.environ.get("PROBE_DIRECTORY", "")},
    options={
        "erase": {"approval": True},
        "crash_once": {"retries": 1},
        "mixed": {"description": "Draws."},
        "complain": {"retries": 3},
    },
)
user = Agent("user", model=OBEY, tools=[local])
lister = Agent("lister", model=MIRROR, tools=[local])


def ask(client, *pairs):
    return client.send(user, calls(*pairs)).result(timeout=60)


def test_the_model_sees_the_servers_tools_under_names_that_providers_accept(client):
    tools = json.loads(client.send(lister, "").result())["tools"]
    assert tools["add"][0] == "Add two numbers."
    assert tools["add"][1]["required"] == ["a", "b"]
    assert tools["mixed"][0] == "Draws."
    odd = list(tools)[-5:]
    assert odd[1:3] == ["files_read", "_3d_view"]
    assert max(map(len, odd)) == 64
    assert ask(client, *odd).split(" | ") == [
        "files.read",
        "files_read",
        "3d.view",
        *("x" * 70 + n for n in "12"),
    ]


def test_results_and_errors_go_back_to_the_model(client):
    answer = ask(client, ("add", {"a": 1, "b": 2}), "complain", ("add", {"a": "one"}), "mixed")
    total, complaint, invalid, mixed = answer.split(" | ")
    assert total == "3"
    assert "the shelf is empty" in complaint
    assert "valid integer" in invalid
    assert mixed == "a chart\n[image/png image left out]\na memo\n[more: memo://2]"


def test_concurrent_runs_share_one_server(served, client):
    runs = [client.send(user, calls(("wait", {"name": "together"}))) for _ in range(10)]
    served.wait_for_note("at together", count=10)
    served.open("together")
    (server,) = psutil.Process(served.processes[0].pid).children()
    assert {run.result() for run in runs} == {f"together on {server.pid}"}


def test_a_command_does_not_get_the_workers_environment(client):
    names = set(ask(client, "environment").split())
    assert {"PATH", "PROBE_DIRECTORY"} <= names
    assert [name for name in names if name.startswith("RUNLANE_")] == []


def test_cancelling_a_run_cancels_its_call_and_keeps_the_connection(served, client):
    before = ask(client, "pid")
    run = client.send(user, calls(("wait", {"name": "dropped"})))
    served.wait_for_note("at dropped")
    run.cancel()
    served.wait_for_note("cancelled dropped")
    assert ask(client, "pid") == before


def test_a_tool_waits_for_approval_but_not_with_bad_arguments(served, client):
    assert "'path' is a required property" in ask(client, "erase")
    run = client.send(user, calls(("erase", {"path": "draft"})))
    waiting = first(run, "waiting", reason="approval")
    assert served.notes("erased") == []
    run.approve(waiting.call_id)
    assert (run.result(), served.notes("erased")) == ("erased", ["erased draft"])


def test_a_server_that_died_while_idle_is_started_again(client):
    before = int(ask(client, "pid"))
    os.kill(before, signal.SIGKILL)
    until(lambda: not psutil.pid_exists(before))
    assert int(ask(client, "pid")) != before


def test_a_call_cut_off_by_a_crash_is_repeated_only_if_it_has_retries(served, client):
    bystander = client.send(user, calls(("wait", {"name": "bystander"})))
    served.wait_for_note("at bystander")
    assert ask(client, ("crash_once", {"name": "again"})) == "survived"
    assert "may or may not have taken effect" in bystander.result()
    assert served.notes("at bystander") == ["at bystander"]


class HTTPServer:
    def __init__(self, directory, *flags):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self._command = [*COMMAND, str(self.port), "sesame", *flags]
        self._environment = os.environ | {"PROBE_DIRECTORY": str(directory)}

    def start(self):
        self.process = subprocess.Popen(self._command, cwd=ROOT, env=self._environment)
        until(self._is_listening, timeout=60)

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()

    def source(self, token="sesame", **options):
        return MCPServer(self.url, headers={"Authorization": f"Bearer {token}"}, **options)


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    """It speaks only the protocol with sessions, which a restart forgets."""
    server = HTTPServer(tmp_path_factory.mktemp("mcp"), "sessions")
    server.start()
    yield server
    server.stop()


async def through(source, *pairs, **options):
    return await run_agent_async(Agent("remote", tools=[source]), calls(*pairs), model=OBEY, **options)


def test_a_worker_uses_an_http_server_with_a_filter_a_prefix_and_options(deploy, tmp_path):
    deployment = deploy()
    server = HTTPServer(deployment.directory)
    (module := tmp_path / "remote_tools.py").write_text(
        "from runlane import Agent, MCPServer\nfrom tests.support.models import OBEY\n"
        f"source = MCPServer({server.url!r}, headers={{'Authorization': 'Bearer sesame'}}, prefix='far_',\n"
        "    only=['add', 'wait', 'erase'],\n"
        "    options={'wait': {'timeout_seconds': 0.2}, 'erase': {'background': True}})\n"
        "remote = Agent('remote', model=OBEY, tools=[source])\n"
    )
    server.start()
    try:
        worker = deployment.worker(module=str(module))
        asked = calls(
            ("far_add", {"a": 2, "b": 3}),
            "far_pid",
            ("far_wait", {"name": "x"}),
            ("far_erase", {"path": "a"}),
        )
        total, hidden, late, job = deployment.client.send("remote", asked).result().split(" | ")
        assert total == "5"
        assert hidden.startswith("there is no tool 'far_pid'")
        assert "far_wait gave no result in 0.2 seconds" in late
        assert deployment.client.get(json.loads(job)["run_id"]).result() == "erased"
        assert worker.stop() == 0
    finally:
        server.stop()


async def test_an_outage_reaches_the_model_and_a_restarted_server_gets_a_new_session(http):
    async with http.source() as source:
        http.stop()
        assert (await through(source, "pid")).output == f"cannot connect to {source.label}"
        http.start()
        assert (await through(source, "pid")).output == str(http.process.pid)


async def test_the_sdks_tasks_belong_to_no_run_and_end_with_the_source(http, monkeypatch):
    from httpx2 import AsyncClient

    scopes, send = [], AsyncClient.send
    monkeypatch.setattr(
        AsyncClient,
        "send",
        lambda *args, **kwargs: scopes.append(current_scope.get(None)) or send(*args, **kwargs),
    )
    before = asyncio.all_tasks()
    assert (await through(http.source(), ("add", {"a": 1, "b": 1}))).output == "2"
    assert set(scopes) == {None}
    assert asyncio.all_tasks() == before


async def test_a_misspelt_tool_fails_at_start_up_rather_than_going_unguarded(http):
    with pytest.raises(UsageError, match="has no tool 'earse'; did you mean 'erase'"):
        await through(http.source(options={"earse": {"approval": True}}))


async def test_a_server_that_cannot_be_reached_fails_at_start_up_without_showing_secrets(http):
    silent = [sys.executable, "-c", "import sys; sys.stdin.read()", "hunter2"]
    for source, cause in [
        (http.source(token="hunter2"), "cannot connect to the MCP server at 127.0.0.1"),
        (MCPServer([ROOT / "no-such-program", "hunter2"]), "'no-such-program': FileNotFoundError"),
        (MCPServer([sys.executable, "-c", "pass", "hunter2"]), "Connection closed"),
        (MCPServer(silent, connect_seconds=0.1), r"no answer in 0.1 seconds \(connect_seconds\)"),
    ]:
        with pytest.raises(TransientError, match=cause) as raised:
            await through(source)
        assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("server", "options", "fix"),
    [
        ("python server.py", {}, "a command as a list"),
        (COMMAND, {"headers": {"a": "b"}}, "a command takes env"),
        ("http://127.0.0.1/mcp", {"env": {"a": "b"}}, "a URL takes headers"),
        (COMMAND, {"aproval": True}, "did you mean 'approval'"),
        (COMMAND, {"options": {"add": {"timeout": 1}}}, "did you mean 'timeout_seconds'"),
    ],
)
def test_a_mistake_in_the_declaration_names_the_fix(server, options, fix):
    with pytest.raises(UsageError, match=fix):
        MCPServer(server, **options)


def test_declaring_a_server_does_not_load_the_sdk():
    program = "import sys; from runlane import MCPServer; MCPServer(['x']); print('mcp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
