"""Who is let in, how much they may send, and how the process starts and stops."""

import asyncio
import socket
import subprocess
import sys

import httpx2
import pytest

from runlane.gateway import holding
from runlane.gateway.app import create_app
from runlane.gateway.routing import Backend
from runlane.local_redis import LocalRedis
from tests.gateway.helpers import TOKEN, events, refusal, send, start_gateway


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"host": "rebound.example", "origin": "http://rebound.example", "sec-fetch-site": "same-origin"},
        {"host": "localhost.rebound.example"},
        {"host": "127.0.0.1.rebound.example:8000"},
    ],
)
def test_another_sites_page_is_refused(http, headers):
    for method in ("GET", "POST", "OPTIONS"):
        response = http.request(method, "/runs", json={"agent": "echo", "input": ""}, headers=headers)
        assert refusal(response) == (403, "forbidden")
        assert not [name for name in response.headers if name.startswith("access-control")]


def test_loopback_names_and_links_to_the_console_are_let_in(served, http):
    for headers in ({"host": "LOCALHOST:1"}, {"host": "[::1]:1"}, {"origin": served.gateway.url}):
        assert http.get("/status", headers=headers).status_code == 200
    link = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert "frame-ancestors 'none'" in http.get("/", headers=link).headers["content-security-policy"]
    assert http.get("/status", headers=link).status_code == 403


def test_every_route_with_data_needs_the_token(http, locked):
    document = http.get(f"{locked.url}/openapi.json").json()
    for path, methods in document["paths"].items():
        for method in methods:
            expected = 204 if path in ("/healthz", "/readyz") else 401
            assert http.request(method, locked.url + path).status_code == expected, path
    for wrong in (b"Bearer", b"Bearer correct", b"Bearer \xff", f"Basic {TOKEN}"):
        response = http.get(f"{locked.url}/status?token={TOKEN}", headers={"authorization": wrong})
        assert refusal(response) == (401, "unauthorized")
    right = {"authorization": f"bearer {TOKEN}", "host": "runlane.example"}
    assert http.get(f"{locked.url}/status", headers=right).status_code == 200
    assert TOKEN not in locked.output


def test_a_body_is_refused_before_it_has_all_arrived(served):
    megabyte = b"100000\r\n" + b" " * 0x100000 + b"\r\n"
    for rest in (b"content-length: 9999999\r\n\r\n", b"transfer-encoding: chunked\r\n\r\n" + megabyte * 5):
        with socket.create_connection(("127.0.0.1", served.gateway.port), timeout=30) as connection:
            connection.sendall(b"POST /runs HTTP/1.1\r\nhost: localhost\r\n" + rest)
            assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_it_does_not_start_where_it_should_not(served):
    attempts = {
        "set RUNLANE_TOKEN": served.spawn("serve", "--host", "0.0.0.0", "--port", "0", token=" "),
        "cannot listen": served.spawn("serve", "--port", str(served.gateway.port)),
    }
    for says, process in attempts.items():
        assert process.popen.wait(60) == 1
        assert says in process.output
        assert process.output.count("\n") == 1


def test_without_the_extra_it_names_the_extra():
    program = "import sys; sys.modules['fastapi'] = None; from runlane.cli import main; main(['serve'])"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr == "Error: `runlane serve` needs an extra: pip install 'runlane[serve]'\n"


def test_sigterm_ends_event_streams_at_once_and_lets_chats_finish(served, http):
    gateway, run_id = start_gateway(served, grace_seconds=600), send(http, "stalling", "outlives")
    chat = {"model": "stalling", "messages": [{"role": "user", "content": "finishes"}], "stream": True}
    with (
        http.stream("GET", f"{gateway.url}/runs/{run_id}/events") as following,
        http.stream("POST", f"{gateway.url}/v1/chat/completions", json=chat) as chatting,
    ):
        gateway.popen.terminate()
        assert "completed" not in [each["type"] for each in events(following)]
        served.open("finishes")
        assert chatting.read().endswith(b"data: [DONE]\n\n")
    assert gateway.popen.wait(30) == 0
    assert "Traceback" not in gateway.output
    assert http.post(f"/runs/{run_id}/cancel").json() == {"cancelled": True}


def test_a_chat_that_outlasts_the_grace_period_is_told_and_cancelled(served, http):
    gateway = start_gateway(served, grace_seconds=0)
    chat = {"model": "stalling", "messages": [{"role": "user", "content": "never"}], "stream": True}
    with http.stream("POST", f"{gateway.url}/v1/chat/completions", json=chat) as response:
        assert gateway.stop() == 0
        assert list(events(response))[-1]["error"]["code"] == "unavailable"
    assert http.get(f"/runs/{response.headers['x-request-id']}").json()["state"] == "cancelled"


def test_it_is_alive_but_not_ready_without_redis(deploy):
    with LocalRedis() as redis:
        gateway = start_gateway(deploy(redis.url))
    assert httpx2.get(f"{gateway.url}/healthz", trust_env=False).status_code == 204
    assert refusal(httpx2.get(f"{gateway.url}/readyz", trust_env=False, timeout=30)) == (503, "unavailable")


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_a_fault_of_the_gateways_own_has_the_usual_shape(method):
    app = create_app(Backend(client=None, resumable=holding.Held(), chats=holding.Held()), token=None)
    transport = httpx2.ASGITransport(app, raise_app_exceptions=False)
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
        response = await http.request(method, "/runs", json={"agent": "echo", "input": ""})
    assert refusal(response) == (500, "internal_error")


async def test_an_open_stream_gets_keep_alive_comments(monkeypatch):
    monkeypatch.setattr(holding, "KEEP_ALIVE_SECONDS", 0.001)
    sent, never = asyncio.Queue(), asyncio.Event()

    async def frames():
        yield await never.wait()

    held = holding.Held()
    responding = asyncio.create_task(holding.EventStream(frames(), held)({}, never.wait, sent.put))
    assert [(await sent.get()).get("body") for _ in range(3)] == [None, *[b": keep-alive\n\n"] * 2]
    held.release()
    await responding
